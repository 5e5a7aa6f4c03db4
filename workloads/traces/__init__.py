"""Recorded traffic: from a file of any known format to rows."""
