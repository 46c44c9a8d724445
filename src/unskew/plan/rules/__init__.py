"""Rules: pure functions from a plan to a plan that gives the same records."""
