"""Changes that might bring a run within its SLO, each of them simulated."""
