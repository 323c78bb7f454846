"""Who owns a real router: one lock, journal and control socket for each network namespace."""

import os
import re
import socket
import stat
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from laglab import __version__
from laglab.errors import RunError
from laglab.unix_sockets import short_address

_CAP_NET_ADMIN = 1 << 12
_SO_NETNS_COOKIE = 71
_UCRED = struct.Struct("=iII")  # the process, user and group at the other end of a Unix socket


def _private_folder() -> Path:
    outer_user = Path("/proc/self/uid_map").read_text().split()[1]
    for folder in (Path("/run/laglab"), Path(tempfile.gettempdir(), f"laglab-{outer_user}")):
        with suppress(OSError):
            folder.mkdir(mode=0o700, exist_ok=True)
            found = folder.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
                return folder
    raise RunError("cannot keep the router's state: /run/laglab should be a folder that only root can use")


def state_path(suffix: str) -> Path:
    """A file of this network namespace's state.

    It is named by the namespace's cookie, since the kernel reuses inode numbers. Every release must name the lock and
    the journal alike, so that each can undo what another left.
    """
    if sys.platform != "linux":
        raise RunError("the emulator needs a Linux router")
    held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    if not held or not int(held[1], 16) & _CAP_NET_ADMIN:
        raise RunError("this needs root (CAP_NET_ADMIN) on the router; run it with sudo")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            namespace = int.from_bytes(probe.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8), sys.byteorder)
    except OSError:  # before Linux 5.14
        namespace = os.stat("/proc/thread-self/ns/net").st_ino
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return _private_folder() / f"{boot}-{namespace}{suffix}"


def recover() -> bool:
    """Undo what a dead owner left, and say whether there was anything. The caller holds the lock."""
    path = state_path(".journal")
    if not path.exists():
        return False
    # Only now, since pyroute2 takes longer to load than the rest of `link clear` takes.
    from ..kernel.journal import Journal
    from ..kernel.netlink import Netlink

    with closing(Netlink()) as netlink:
        Journal(path).undo(netlink)
    return True


class Supervised(Exception):
    """The router's owner is a supervisor, which takes requests."""


def socket_path() -> Path:
    """Where this release's supervisor listens. A supervisor outlives an upgrade, and would misread a newer request."""
    return state_path(f".requests-{__version__}")


def _listener_pid(path: Path) -> int | None:
    """The process that listens at a socket, if any does. A supervisor ignores a caller that sends nothing."""
    with short_address(path) as address, socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(address) != 0:
            return None
        pid, _, _ = _UCRED.unpack(probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
        return pid


def has_supervisor() -> bool:
    return _listener_pid(socket_path()) is not None


def refuse_other_release() -> None:
    """Raise `RunError` if a supervisor that another release started holds this router."""
    ours = socket_path()
    for path in ours.parent.glob(state_path(".*").name):
        if path == ours or not path.is_socket():
            continue
        pid = _listener_pid(path)
        if pid is None:
            continue
        remedy = "take them off with that release's `laglab link clear`"
        if pid:  # it is 0 where the supervisor is outside our PID namespace
            remedy += f", or with `sudo kill {pid}`"
        raise RunError(f"another release of LagLab applied the rules on this router, and they still hold; {remedy}")


@contextmanager
def router_lock(patience_s: float = 5, *, unless_supervised: bool = False) -> Iterator[None]:
    """With `unless_supervised`, it raises `Supervised` where another command's supervisor has just taken the lock."""
    with state_path(".lock").open("w") as lock:
        import fcntl  # only after `state_path`, which refuses other systems in plain words

        deadline = time.monotonic() + patience_s
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise RunError(
                        "this router is in use by a study or by `laglab link apply`; see `laglab link show`"
                    ) from None
                time.sleep(0.05)
                if unless_supervised and has_supervisor():
                    raise Supervised from None
        yield
