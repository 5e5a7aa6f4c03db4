"""Models, GPUs, and the memory that one leaves on the other."""
