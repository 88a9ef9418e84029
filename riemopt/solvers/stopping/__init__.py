"""When a member is at a minimum, and what finishes those that are hard."""
