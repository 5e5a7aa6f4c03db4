"""Real servers' launch commands and start-up logs, as settings; and settings as launch commands."""
