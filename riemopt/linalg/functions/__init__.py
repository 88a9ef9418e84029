"""Matrix functions, matrix equations and statistics."""
