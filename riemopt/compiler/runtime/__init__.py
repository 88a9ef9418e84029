"""When to compile, and how arguments reach a kernel."""
