"""Loops for the CPU, whose lanes are those of its vector registers."""
