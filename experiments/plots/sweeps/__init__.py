"""Figures against the swept keys."""
