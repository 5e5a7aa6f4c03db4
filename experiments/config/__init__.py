"""From an experiment as the user wrote it to checked runs."""
