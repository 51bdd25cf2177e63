"""The checks that a run must pass before it may generate."""
