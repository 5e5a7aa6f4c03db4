"""Traces and generated traffic."""
