"""Time torch kernels, fit a profile, and execute a policy for real."""
