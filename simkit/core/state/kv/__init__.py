"""The KV cache: paged, paged with prefix caching, or contiguous."""
