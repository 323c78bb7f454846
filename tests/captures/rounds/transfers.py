"""Transfers that are spaced out by the sender's TCP, by a timer or by computing, and their server.

Run as `transfers.py NAME CONGESTION_CONTROL ADDRESS`. A client prints the seconds that it took.
"""

import socket
import socketserver
import struct
import sys
import time

PORT = 7000
# A request: its padding, a part's bytes, the parts, and milliseconds before each part.
HEADER = struct.Struct("!IIII")
# Each transfer's turns, and what each turn asks for.
TRANSFERS = {
    "down-10kB": (1, (0, 10_000, 1, 0)),
    "down-30kB": (1, (0, 30_000, 1, 0)),
    "down-100kB": (1, (0, 100_000, 1, 0)),
    "down-300kB": (1, (0, 300_000, 1, 0)),
    "down-1MB": (1, (0, 1_000_000, 1, 0)),
    "eight-30kB": (8, (0, 30_000, 1, 0)),
    "eight-8kB": (8, (0, 8_000, 1, 0)),
    "up-100kB": (1, (100_000, 100, 1, 0)),
    "eight-up-30kB": (8, (30_000, 100, 1, 0)),
    "timer-small": (1, (0, 200, 30, 10)),
    "timer-segments": (1, (0, 2896, 30, 10)),
    "timer-blocks": (1, (0, 16_384, 8, 50)),
    "eight-timers": (8, (0, 2896, 5, 8)),
}


def set_options(connection, congestion):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion)


class Answer(socketserver.StreamRequestHandler):
    def handle(self):
        while header := self.rfile.read(HEADER.size):
            padding, size, parts, pause_ms = HEADER.unpack(header)
            self.rfile.read(padding)
            for _ in range(parts):
                time.sleep(pause_ms / 1000)
                self.request.sendall(bytes(size))


def serve(congestion):
    server = socketserver.ThreadingTCPServer(("", PORT), Answer, bind_and_activate=False)
    set_options(server.socket, congestion)
    server.server_bind()
    server.socket.listen(64)
    server.serve_forever()


def transfer(name, congestion, address):
    turns, (padding, size, parts, pause_ms) = TRANSFERS[name]
    connection = socket.socket()
    set_options(connection, congestion)
    began = time.monotonic()
    connection.connect((address, PORT))
    replies = connection.makefile("rb")
    for _ in range(turns):
        connection.sendall(HEADER.pack(padding, size, parts, pause_ms) + bytes(padding))
        replies.read(size * parts)
    print(time.monotonic() - began)


if __name__ == "__main__":
    name, congestion, address = sys.argv[1:]
    if name == "serve":
        serve(congestion.encode())
    else:
        transfer(name, congestion.encode(), address)
