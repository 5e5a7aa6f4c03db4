"""Compares simulations with real execution and with measured runs."""
