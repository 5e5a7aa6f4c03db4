"""Runs planned runs: here, on this machine's cores or on a cluster, saving each as it ends."""
