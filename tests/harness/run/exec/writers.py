"""Exchanges in which one side writes in pieces: `serve ADDRESS`, or `ask ADDRESS PORT [CASE]...`.

The client prints the time of each exchange as JSON, by case.
"""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PORT = 7000
EXCHANGES = 5
# The steps of the client's request and of the server's reply. A number is a write of so many bytes.
CASES = {
    "one write": ([1], [9]),
    "two writes": ([1], [4, 5]),
    "three writes": ([1], [4, "pause", 5, "pause", 6]),
    "body over one segment": ([1], [200, 5000]),
    "no delay": ([1], ["no delay", 4, 5]),
    "no delay, computing": ([1], ["no delay", 4, "pause", 5, "pause", 6]),
    "no delay, many writes": ([1], ["no delay", *[4, "pause"] * 8]),
    "corked": ([1], ["no delay", 4, "cork", 5, "pause", "pause", "uncork"]),
    "two writes of the client": ([4, 5], [1]),
    "no delay of the client": (["no delay", 4, "pause", 5], [1]),
}
OPTIONS = {"no delay": (socket.TCP_NODELAY, 1), "cork": (socket.TCP_CORK, 1), "uncork": (socket.TCP_CORK, 0)}


def write(tcp, steps):
    for step in steps:
        if step == "pause":
            time.sleep(0.003)
        elif step in OPTIONS:
            tcp.setsockopt(socket.IPPROTO_TCP, *OPTIONS[step])
        else:
            tcp.sendall(bytes(step))


def read(tcp, steps):
    return tcp.recv(sum(step for step in steps if isinstance(step, int)), socket.MSG_WAITALL)


def answer(tcp):
    with tcp:
        request, reply = list(CASES.values())[tcp.recv(1)[0]]
        tcp.send(b".")
        while read(tcp, request):
            write(tcp, reply)


def serve(address):
    listener = socket.create_server((address, PORT), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    Path("listening").touch()
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],)).start()


def times_of(case, address):
    request, reply = CASES[case]
    times_s = []
    with socket.create_connection(address) as tcp:
        tcp.send(bytes([list(CASES).index(case)]))
        tcp.recv(1)
        for _ in range(EXCHANGES):
            start_s = time.monotonic()
            write(tcp, request)
            assert read(tcp, reply)
            times_s.append(time.monotonic() - start_s)
    return times_s


def ask(host, port, *cases):
    cases = cases or list(CASES)
    with ThreadPoolExecutor(len(cases)) as pool:
        times_s = pool.map(lambda case: times_of(case, (host, port)), cases)
        print(json.dumps(dict(zip(cases, times_s, strict=True))))


{"serve": serve, "ask": ask}[sys.argv[1]](*sys.argv[2:])
