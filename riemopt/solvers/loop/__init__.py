"""The loop that all solvers share, and its state."""
