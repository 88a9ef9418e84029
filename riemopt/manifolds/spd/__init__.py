"""Positive definite matrices, with one file for each metric."""
