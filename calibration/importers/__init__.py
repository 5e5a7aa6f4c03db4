"""Public tables of kernel timings, read as samples."""
