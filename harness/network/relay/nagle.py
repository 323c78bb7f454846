"""Carrying a sender's use of Nagle's algorithm (RFC 896) across the link.

Such a sender holds a small write back until its last small segment is acknowledged. On the loopback that takes no time,
so the stall that a real link gives would not show. For a sender on this machine, the relay therefore

1. delays its own ACK, for as long as the far end's is still to come and the kernel allows;
2. watches the sender's queue meanwhile, and releases with an ACK any write that it finds held there;
3. sends those bytes on with Nagle's algorithm, so that the kernel holds them for the ACK that comes over the link.

All other bytes go at once. A sender that computes between two writes has nothing in its queue, so it is never held.
"""

import fcntl
import socket
import struct
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from .sock_diag import SendQueue, SocketTable, peer_query
from .waits import UNCOUNTED_THREAD

_UNREAD, _UNACKED, _UNSENT = termios.FIONREAD, termios.TIOCOUTQ, 0x894B  # the last is SIOCOUTQNSD
_ACK_AND_DELAY_AGAIN = 2  # an even value of TCP_QUICKACK
_LONGEST_DELAY_S = 0.035  # at 40 ms the kernel sends the ACK itself
# A sender may be about to flush its write, as nginx does by setting TCP_NODELAY once a reply is whole.
_FIRST_LOOK_S = 0.00025
_LOOK_EVERY_S = 0.001
_REST_PER_WORK = 9  # so that watching takes at most a tenth of a processor


def _queued_bytes(tcp: socket.socket, which: int) -> int:
    (count,) = struct.unpack("i", fcntl.ioctl(tcp, which, bytes(4)))
    return count


def unread_bytes(tcp: socket.socket) -> int:
    return _queued_bytes(tcp, _UNREAD)


def delay_acks(tcp: socket.socket, *, on: bool) -> None:
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, not on)


def acknowledge(tcp: socket.socket) -> None:
    """Send any ACK that is due, unless data is unread, and delay the next."""
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, _ACK_AND_DELAY_AGAIN)
    delay_acks(tcp, on=True)  # the call above does that only if an ACK was due


def is_held_by_nagle(queue: SendQueue) -> bool:
    """Whether less than a segment waits behind one small segment, though the receiver's window has room for it."""
    is_behind_small_segment = queue.unacked_segments == 1 and queue.unacked_bytes < queue.mss
    has_room = queue.unacked_bytes + queue.unsent_bytes <= queue.window_bytes
    return is_behind_small_segment and has_room and 0 < queue.unsent_bytes < queue.mss


def _has_local_peer(tcp: socket.socket) -> bool:
    own, peer = tcp.getsockname()[0], tcp.getpeername()[0]
    return own == peer or peer.removeprefix("::ffff:").startswith("127.")


class LocalSender:
    """The program on this machine that writes to `source`."""

    def __init__(self, source: socket.socket, table: SocketTable, watcher: "SenderWatcher") -> None:
        self._source, self._table, self._watcher = source, table, watcher
        self._query = peer_query(source)
        self._sink: socket.socket | None = None  # until the first bytes have gone to it
        self._sink_has_nagle = False
        self._forwarded_bytes = 0
        self._held_from: int | None = None  # the place in the stream of the write that was last found held

    def bytes_before_held(self, count: int) -> int:
        """How many of the next `count` bytes to send in one write, so that a held write begins one of its own."""
        held_from = self._held_from
        if held_from is None or held_from <= self._forwarded_bytes:
            return count
        return min(count, held_from - self._forwarded_bytes)

    def before_forwarding(self, sink: socket.socket) -> None:
        has_nagle = self._held_from == self._forwarded_bytes
        if self._sink_has_nagle and not has_nagle:
            has_nagle = _queued_bytes(sink, _UNSENT) > 0  # later writes join one that is still held
        if has_nagle != self._sink_has_nagle:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, not has_nagle)
            self._sink_has_nagle = has_nagle

    def after_forwarding(self, sink: socket.socket, count: int) -> None:
        self._sink = sink
        self._forwarded_bytes += count
        self._watcher.watch(self)

    def before_receiving(self) -> None:
        """Data for the sender carries our ACK, which would release a held write unseen."""
        if not self._has_far_end_acknowledged():
            self._inspect()
        delay_acks(self._source, on=True)  # the kernel stops whenever its own timer has sent an ACK

    def _inspect(self) -> SendQueue | None:
        """Read the sender's queue, and note where a held write begins."""
        queue = self._table.send_queue(self._query)
        if queue is None:
            return None
        is_last_one_forwarded = self._held_from is None or self._held_from < self._forwarded_bytes
        if is_held_by_nagle(queue) and is_last_one_forwarded:
            self._held_from = queue.sent_bytes
        elif self._held_from == queue.sent_bytes and not queue.unacked_segments:
            self._held_from = None  # our ACK did not release it, so it is corked
        return queue

    def _has_far_end_acknowledged(self) -> bool:
        return self._sink is not None and not _queued_bytes(self._sink, _UNACKED)

    def look(self, *, is_last: bool) -> bool:
        """Acknowledge the sender if it is time to, and say whether to look again."""
        forwarded_bytes = self._forwarded_bytes
        queue = self._inspect()
        if queue is None:
            acknowledge(self._source)
            return False
        is_due = is_last or self._has_far_end_acknowledged()
        # The relay's other thread goes on meanwhile, and the ACK of a newer piece is not due yet.
        has_newer_piece = not forwarded_bytes == queue.sent_bytes == self._forwarded_bytes
        if queue.unsent_bytes or (is_due and not has_newer_piece):
            acknowledge(self._source)
        if self._sink is None:
            return not is_last
        if not queue.unacked_segments:
            delay_acks(self._source, on=True)
            return False
        return not is_due


class SenderWatcher:
    """Looks at each sender whose ACK is being delayed, since no event tells of a write that is held.

    It has a thread of its own. No packet waits while that waits for a processor, unless it is held anyway.
    """

    def __init__(self) -> None:
        self._arrivals = SimpleQueue[tuple[LocalSender, float]]()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def sender_to(self, source: socket.socket, table: SocketTable) -> LocalSender | None:
        """Begin to watch the other end of a new connection, unless that is on another machine."""
        with suppress(OSError):  # it has been reset already, which reading from it will tell
            is_local = _has_local_peer(source)
            delay_acks(source, on=is_local)
            if is_local:
                sender = LocalSender(source, table, self)
                self.watch(sender)  # it may write before the link has completed its handshake
                return sender
        return None

    def watch(self, sender: LocalSender) -> None:
        self._arrivals.put((sender, time.monotonic()))
        if self._thread.ident is None:
            self._thread.start()

    def _run(self) -> None:
        Path("/proc/thread-self/comm").write_text(UNCOUNTED_THREAD)
        since_s: dict[LocalSender, float] = {}  # when each last sent
        while True:
            began_s = time.thread_time()
            while not since_s or not self._arrivals.empty():
                sender, sent_s = self._arrivals.get()
                since_s[sender] = sent_s
            since_s = {sender: sent_s for sender, sent_s in since_s.items() if _is_still_watched(sender, sent_s)}
            if since_s:
                newest_age_s = time.monotonic() - max(since_s.values())
                pause_s = min(max(newest_age_s, _FIRST_LOOK_S), _LOOK_EVERY_S)
                time.sleep(max(pause_s, _REST_PER_WORK * (time.thread_time() - began_s)))


def _is_still_watched(sender: LocalSender, sent_s: float) -> bool:
    age_s = time.monotonic() - sent_s
    try:
        return age_s < _FIRST_LOOK_S or sender.look(is_last=age_s > _LONGEST_DELAY_S)
    except (OSError, ValueError):  # its connection has been closed
        return False
