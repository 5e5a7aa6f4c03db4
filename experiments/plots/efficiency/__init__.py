"""Where GPU time and KV memory go."""
