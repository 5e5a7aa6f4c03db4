"""One replica: its books, the step that a policy fills, and the loop."""
