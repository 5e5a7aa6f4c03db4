"""The processes around the replicas: clients, routing, KV transfers and faults."""
