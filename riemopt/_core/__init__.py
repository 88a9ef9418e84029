"""Arrays, trees of them, their specs, and parts of a batch. It imports no other layer."""
