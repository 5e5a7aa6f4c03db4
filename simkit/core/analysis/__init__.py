"""Latencies, causes and ledgers, derived from a run's record."""
