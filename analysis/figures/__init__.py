"""Figures, in one look. Each function returns a matplotlib figure and writes nothing."""
