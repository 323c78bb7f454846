"""A lockstep strategy game. Only orders cross the network, and every machine simulates the same world."""
