"""What was fitted to measured runs: the engines' constants, and the errors that remain."""
