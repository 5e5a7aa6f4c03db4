"""What a replica holds: requests, queues, the KV cache and the record."""
