"""Matrices with orthonormal columns, their subspaces, and the groups among them."""
