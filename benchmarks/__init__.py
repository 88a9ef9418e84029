"""Times riemopt beside other libraries: `python -m benchmarks --help`."""
