"""Loops for a GPU, with a group of threads for each member."""
