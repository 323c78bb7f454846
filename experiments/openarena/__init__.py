"""A game that we did not write: Debian's OpenArena server, and its client under a script."""
