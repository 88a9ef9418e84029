"""From graphs to other graphs."""
