"""The kinds of layer, one to a file. Each says what it stores, caches and computes on one GPU."""
