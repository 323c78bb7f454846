"""A first-person shooter, seen from above: an authoritative UDP server, and clients that hide latency or do not."""
