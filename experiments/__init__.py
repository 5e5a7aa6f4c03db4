"""From YAML to runs, tables, plots and the command line."""
