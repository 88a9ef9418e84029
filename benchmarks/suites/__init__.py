"""Each suite chooses its jobs, times them and prints a table."""
