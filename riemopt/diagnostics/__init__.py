"""Checks of a manifold's laws and of a problem's derivatives."""
