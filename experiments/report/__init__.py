"""report.html, and the trace file for Perfetto."""
