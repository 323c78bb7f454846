import socket

from laglab.experiments.rts.connection import game_socket


def test_both_ends_use_reno_and_no_nagle_whatever_the_machines_default():
    with game_socket(5) as listener, game_socket(5) as client:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        client.connect(listener.getsockname())
        with listener.accept()[0] as accepted:
            for end in (client, accepted):
                assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0") == b"reno"
                assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
