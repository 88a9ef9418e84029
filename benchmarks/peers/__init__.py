"""The same work in other libraries, as an expert would write it."""
