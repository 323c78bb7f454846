"""LagLab: measure what network latency does to games and other interactive programs."""

__version__ = "1.2.0"
