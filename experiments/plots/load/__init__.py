"""Latency, queues and memory under the load."""
