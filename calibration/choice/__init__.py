"""Finds the fastest kernels that give right answers on a device."""
