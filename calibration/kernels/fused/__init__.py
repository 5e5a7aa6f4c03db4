"""Triton kernels that pass over memory as few times as an engine's do. Importing them needs Triton."""
