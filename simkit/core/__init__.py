"""The engine, its protocols, and what is derived from a run's record."""
