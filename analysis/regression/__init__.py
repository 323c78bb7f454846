"""What latency does to an outcome, and how sure we are."""
