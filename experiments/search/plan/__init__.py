"""The search for the cheapest deployment that carries a load."""
