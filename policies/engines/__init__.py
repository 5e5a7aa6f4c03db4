"""Real engines' schedulers, under their own option names and defaults."""
