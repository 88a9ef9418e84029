"""What is timed: problems and calls, with their inputs and the checks of their answers."""
