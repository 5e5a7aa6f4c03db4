"""Executes a policy's steps on a real decoder."""
