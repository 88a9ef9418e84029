"""Matrix functions and factorizations of a batch, each written once as array code."""

from . import traced  # noqa: F401  (adds to the table of NumPy functions on stand-ins)
