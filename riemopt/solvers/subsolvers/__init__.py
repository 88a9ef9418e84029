"""The line search and the trust-region subproblem."""
