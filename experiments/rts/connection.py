"""The game's TCP sockets, set up so that its results do not depend on the machine's defaults."""

import socket


def game_socket(timeout_s: float) -> socket.socket:
    """A socket that sends each frame at once. One that it accepts inherits this."""
    port = socket.socket()
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # BBR, the default on some kernels, shrinks its window to four packets every ten seconds. On a long link that
    # holds turns back for a whole round trip. Reno is in every kernel, and anyone may choose it.
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    port.settimeout(timeout_s)
    return port
