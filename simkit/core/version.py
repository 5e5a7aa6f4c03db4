"""The package's version, and the mark on its files."""

VERSION = "0.2.0"

SIGNATURE = "Written by simkit, which may write it again."
"""In a file that a command may overwrite."""
