"""Deciding each step and applying it: the scheduler, and what a policy sees of it."""
