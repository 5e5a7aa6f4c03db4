"""Turns a run's tables into plain sentences: what made requests slow, and because of whom."""
