"""Times kernels at one rank's shapes."""
