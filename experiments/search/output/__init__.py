"""What a search gives: tables, files, plots and words."""
