"""The graph, and one record for each operation."""
