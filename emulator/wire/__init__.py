"""The wire engine: a small C program that stands where netem would."""
