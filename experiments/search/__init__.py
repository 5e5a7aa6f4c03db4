"""Searches: each run's highest load within the SLO, and the settings that raise it."""
