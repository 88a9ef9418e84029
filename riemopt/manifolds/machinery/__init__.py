"""What all manifolds share: the base classes, the table of hooks, and batching."""
