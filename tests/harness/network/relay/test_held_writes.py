"""Telling a write that Nagle's algorithm holds from one that waits for anything else."""

import socket
from dataclasses import replace

import pytest

from laglab.harness.network.relay.nagle import delay_acks, is_held_by_nagle
from laglab.harness.network.relay.sock_diag import SendQueue, SocketTable, peer_query
from laglab.harness.network.relay.waits import UNCOUNTED_THREAD, waits_so_far

HELD = SendQueue(sent_bytes=4, unacked_segments=1, unacked_bytes=4, unsent_bytes=5, mss=32768, window_bytes=65536)


def test_the_kernel_gives_the_queue_of_the_other_end_while_that_can_send():
    table = SocketTable()
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        query = peer_query(ours)
        delay_acks(ours, on=False)
        with listener.accept()[0] as theirs:
            theirs.send(b"head")
            ours.recv(4)
            theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            theirs.send(b"body!")
            queue = table.send_queue(query)
        assert queue.sent_bytes + queue.unsent_bytes == 9
        assert queue.sent_bytes in (4, 9)  # a cork holds for only 200 ms
        assert 536 <= queue.mss <= queue.window_bytes
        assert table.send_queue(query) is None


def test_the_waits_of_the_thread_that_watches_senders_are_not_the_relays(tmp_path):
    for number, name in enumerate(["python", UNCOUNTED_THREAD]):
        thread = tmp_path / "task" / str(number)
        thread.mkdir(parents=True)
        (thread / "comm").write_text(f"{name}\n")
        (thread / "schedstat").write_text("900 70 3\n")
    assert waits_so_far(tmp_path) == (3, 70)


@pytest.mark.parametrize(
    "change",
    [
        {"unsent_bytes": 0},  # it is computing
        {"unacked_segments": 0, "unacked_bytes": 0},  # corked
        {"unacked_segments": 10, "unacked_bytes": 40},  # by the congestion window
        {"window_bytes": 8},
        {"unacked_bytes": 32768},
        {"unsent_bytes": 40_000},
    ],
)
def test_only_a_small_write_behind_one_small_segment_is_held_by_nagle(change):
    assert is_held_by_nagle(HELD)
    assert not is_held_by_nagle(replace(HELD, **change))
