"""The SimPy processes: workers, and the clients, routing and KV transfers around them."""
