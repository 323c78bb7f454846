"""The fixture `router`: `laglab link` as lab staff use it, on a router that stands in a namespace."""

import ctypes
import json
import os
import re
import shlex
import socket
import sys
import tempfile
import time
import traceback
from statistics import median

import pytest

import laglab.emulator.config.onelink  # loaded once here, and not by each fork
import laglab.harness.cli.link_status  # noqa: F401
from laglab.harness.cli.main import main

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
HAND_OVER = """
import _socket as s, os, struct, sys
files = struct.pack("ii", *(os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("user", "net")))
s.socket(s.AF_UNIX, s.SOCK_DGRAM).sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, files)], 0, sys.argv[1])
"""
FOREVER_S = 10**5  # a guest's clock leaps ahead while it waits for its disk


class RouterShell:
    """Runs commands on the router, and measures what they did."""

    def __init__(self, hosts, engine, folder, send):
        self.hosts, self.engine, self.folder, self.send = hosts, engine, folder, send
        self.client, self.server, self.path = hosts.clients[0], hosts.server, PATH

    def sh(self, script, host=None):
        done = (host or self.hosts.router).run(["sh", "-ec", script], timeout_s=FOREVER_S, env={"PATH": PATH})
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fork(self, work):
        """Run a function in a copy of this process that has joined the router. It spares a new process's imports."""
        if child := os.fork():
            return child
        status = 99
        try:
            sys.stdout, sys.stderr = ((self.folder / name).open("w", buffering=1) for name in ("out", "err"))
            for namespace in self.namespaces:
                ctypes.CDLL(None).setns(namespace, 0)  # which refuses the user namespace that we are in already
            assert os.stat("/proc/self/ns/net").st_ino == os.fstat(self.namespaces[-1]).st_ino
            os.environ["PATH"] = self.path
            work()
            status = 0
        except SystemExit as ended:
            status = ended.code or 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def finish(self, child, status=0):
        found = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output, errors = ((self.folder / name).read_text() for name in ("out", "err"))
        assert "Traceback" not in errors, errors
        assert found == status, errors
        return output, errors

    def start_link(self, *arguments):
        def command():
            sys.argv = ["laglab", "link", *map(str, arguments)]
            main()

        return self.fork(command)

    def link(self, *arguments, status=0):
        output, errors = self.finish(self.start_link(*arguments), status)
        return json.loads(output) if "--json" in arguments and not status else output + errors

    def apply(self, text, *options, status=0):
        (self.folder / "link.toml").write_text(text)
        return self.link("apply", self.folder / "link.toml", "--engine", self.engine, *options, status=status)

    def set(self, *arguments, status=0):
        return self.link("set", *arguments, "--engine", self.engine, status=status)

    def delay_ms(self, source=None, target=None, **options):
        """One way, by default from client to server. The probes are spread out, so that one stall delays few."""
        delays = self.send(source or self.client, target or self.server, 9, 20, wait_s=0.2, **options).delays_ms
        return median(delays) if delays else None

    def state(self):
        shown = self.sh(
            "ip -br link; tc qdisc; for i in to-server to-clients; do "
            "ethtool -k $i; tc class show dev $i; tc filter show dev $i; tc filter show dev $i ingress; "
            "tc filter show dev $i egress; done"
        )
        return re.sub(r"direct_packets_stat \d+", "", shown)  # htb counts a stray packet that precedes its classes

    def until(self, condition):
        for _ in range(300):
            if answer := condition():
                return answer
            time.sleep(0.1)
        pytest.fail("it never happened")

    def wait_for(self, state):
        self.until(lambda: self.state() == state)


@pytest.fixture
def router(hosts, testbed, tmp_path, send, program):
    program("tc"), program("ethtool")
    made = RouterShell(hosts, testbed.engine, tmp_path, send)
    made.sh("ethtool -K to-server tx on tso on gso on gro on")
    # The router's namespaces, as files that one of its own processes hands over.
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(address := f"{short}/socket")
        made.sh(shlex.join([sys.executable, "-IS", "-c", HAND_OVER, address]))
        made.namespaces = socket.recv_fds(receiver, 1, 2)[1]
    yield made
    made.link("clear")  # the supervisor is outside the testbed's PID namespace
    for namespace in made.namespaces:
        os.close(namespace)
