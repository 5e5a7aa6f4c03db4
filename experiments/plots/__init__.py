"""One plot per file. Each has `draw(view)`, which gives a chart, or None where the plot does not apply."""
