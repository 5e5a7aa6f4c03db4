"""The search over load, for fixed settings."""
