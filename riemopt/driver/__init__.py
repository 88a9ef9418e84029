"""`minimize`: from a problem to shards of its batch, their rounds, and one result."""

from .options import minimize

__all__ = ["minimize"]
