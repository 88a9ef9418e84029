"""What runs a function of a batch."""
