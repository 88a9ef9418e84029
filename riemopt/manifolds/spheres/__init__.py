"""Unit vectors, alone or side by side."""
