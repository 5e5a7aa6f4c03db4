"""The torch kernels of a decoder, shared by the sweep and by real execution."""
