"""Matrix functions and factorizations of a batch, each written once as array code."""
