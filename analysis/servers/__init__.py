"""Choosing game servers and groups of players from round trips."""
