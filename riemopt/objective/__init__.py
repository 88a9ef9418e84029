"""A problem as the named programs that solvers run."""
