"""The fixture `lab`: four machines with real sshd processes, in throwaway namespaces, with throwaway keys.

Their Python is the system's, which has no LagLab.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from runs import until

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
OFFICE = {"router": "192.168.1.2", "server": "192.168.2.2", "client1": "192.168.3.2"}
# It stands in for the office's network card, so that the tests themselves stay outside the namespaces.
RELAY = """
import os, select, socket, sys
line = socket.create_connection((sys.argv[1], 22), timeout=3)
line.settimeout(None)
line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
while True:
    source = select.select([0, line.fileno()], [], [])[0][0]
    if not (data := os.read(source, 1 << 16)):
        break
    if source:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    else:
        line.sendall(data)
"""
# As nsenter, which in older versions cannot keep capabilities for a user who is not root.
ENTER = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
for namespace in [os.open(f"/proc/{process}/ns/{name}", os.O_RDONLY) for name in ("user", "net", "mnt")]:
    assert not libc.setns(namespace, 0)
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
libc.capget(header, sets)
sets[2], sets[5] = sets[1], sets[4]
libc.capset(header, sets)
for capability in range(41):
    libc.prctl(47, *map(ctypes.c_ulong, (2, capability, 0, 0)))
os.execvpe(sys.argv[1], sys.argv[1:], dict(os.environ, PATH=path))
"""
# No program can be setuid in a user namespace. The lab's user has the capabilities already, and this only says no.
SUDO = """#!/bin/sh
[ -e "$HOME/no-sudo" ] && { echo "sudo: a password is required" >&2; exit 1; }
shift 2
exec "$@"
"""
SERVER = '[server]\nssh = "server"\naddress = "10.77.0.2"\n'
CLIENT1 = '[[client]]\nname = "one"\nssh = "client1"\naddress = "10.77.1.2"\nlocal_latency = "25ms"\nframe_rate = 144\n'
CLIENT2 = '[[client]]\nname = "two"\nssh = "client2"\naddress = "10.77.1.3"\n'


class Lab:
    server, client1, client2 = SERVER, CLIENT1, CLIENT2

    def __init__(self, folder):
        self.folder = folder
        self.holder = 0  # a process in its namespaces

    def command(self, machine, *argv):
        inside = [] if machine == "office" else ["ip", "netns", "exec", machine]
        return [sys.executable, "-IS", str(self.folder / "enter.py"), *inside, *map(str, argv)]

    def sh(self, machine, script):
        done = subprocess.run(self.command(machine, "sh", "-ec", script), capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    @contextmanager
    def changed(self, machine, change, undo):
        self.sh(machine, change)
        try:
            yield
        finally:
            self.sh(machine, undo)

    @contextmanager
    def running(self, machine, *argv):
        """A program that somebody started by hand."""
        with subprocess.Popen(self.command(machine, *argv), stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def unplugged(self, machine):
        """The office's cable to it: nothing gets through, and neither end is told."""
        return self.changed("office", f"ip link set {machine} down", f"ip link set {machine} up")

    @contextmanager
    def masquerading(self, how="masquerade"):
        """The router does NAT and lowers the segment size, and the server knows no way to the clients."""
        table = f"""table ip home {{
            chain out {{ type nat hook postrouting priority srcnat; oifname wan ip saddr 10.77.1.0/24 {how}; }}
            chain through {{ type filter hook forward priority 0; tcp flags syn tcp option maxseg size set 1300; }}
        }}"""
        with (
            self.changed("router", f"echo '{table}' | nft -f -", "nft delete table ip home"),
            self.changed("server", "ip route del 10.77.1.0/24", "ip route add 10.77.1.0/24 via 10.77.0.1"),
        ):
            yield

    @contextmanager
    def routed(self, *clients):
        """As in the Vagrant lab: no redirects, and routes through the router to the clients' own network."""
        redirects = "sysctl -qw net.ipv4.conf.all.send_redirects={0} net.ipv4.conf.lan.send_redirects={0}"
        route = "ip route {} 10.77.1.0/25 via 10.77.1.1 dev eth0 onlink"
        with ExitStack() as stack:
            stack.enter_context(self.changed("router", redirects.format(0), redirects.format(1)))
            for client in clients:
                stack.enter_context(self.changed(client, route.format("add"), route.format("del")))
            yield

    def forget_neighbours(self):
        """After the clients have reached each other directly, for which the next run would wait."""
        for client in ("client1", "client2"):
            self.sh(client, "ip neighbour flush dev eth0")

    def inventory(self, folder, *tables, head="", config=None):
        config = config or self.folder / "ssh_config"
        top = f"ssh_config = '{config}'\n{head}\n[router]\nssh = \"router\"\n"
        (path := folder / "lab.toml").write_text(top + "".join(tables or (SERVER, CLIENT1)))
        return path

    def state(self):
        """Everything that LagLab may change on the machines."""
        script = "ip -br link; ip -4 route show table all; tc qdisc; nft list tables; ls $1"
        router = "ethtool -k lan; ethtool -k wan; cat /run/laglab/*.journal 2>/dev/null || true"
        return [self.sh("router", router)] + [
            self.sh(machine, script.replace("$1", shlex.quote(str(self.folder / machine))))
            for machine in ("router", "server", "client1", "client2")
        ]

    def processes(self, word):
        """The ids, inside the lab, of the processes that have this word as an argument."""
        root = Path(f"/proc/{self.holder}/root/proc")
        found = []
        for path in root.glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += [int(path.parent.name)] * (word.encode() in path.read_bytes().split(b"\0"))
        return sorted(found)

    def kill(self, process):
        """By its id inside the lab."""
        folder = os.open(f"/proc/{self.holder}/root/proc/{process}", os.O_RDONLY)
        signal.pidfd_send_signal(folder, signal.SIGKILL)
        os.close(folder)

    until = staticmethod(until)


def _write_configs(lab, keygen):
    here = lab.folder
    for key in ("host_key", "user_key"):
        subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", here / key], check=True)
    (here / "bin").mkdir()
    (here / "bin/sudo").write_text(SUDO)
    (here / "bin/sudo").chmod(0o755)
    (here / "passwd").write_text(f"lab:*:1000:1000::{here}:/bin/sh\n")
    (here / "relay.py").write_text(RELAY)
    (here / "sshd_config").write_text(
        f"HostKey {here}/host_key\nAuthorizedKeysFile {here}/user_key.pub\nPidFile none\nStrictModes no\n"
        "UsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
    )
    (here / "known_hosts").write_text(f"192.168.*,10.77.* {(here / 'host_key.pub').read_text()}")
    relay = shlex.join(lab.command("office", sys.executable, "-IS", here / "relay.py"))
    (here / "ssh_config").write_text(
        "".join(f"Host {name}\n  HostName {at}\n  ProxyCommand {relay} %h\n" for name, at in OFFICE.items())
        + "Host client2\n  HostName 10.77.1.3\n  ProxyJump router\n"
        + f"Host *\n  User lab\n  IdentityFile {here}/user_key\n  IdentityAgent none\n"
        + f"  UserKnownHostsFile {here}/known_hosts\n"
    )


@pytest.fixture(scope="session")
def lab(program, missing):
    for name in ("ip", "ethtool", "nft", "ping"):
        program(name)
    unshare = [program("unshare"), "--map-user=1000", "--map-group=1000", "--keep-caps", "--net", "--mount"]
    unshare += ["--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("this machine forbids user namespaces")
    with tempfile.TemporaryDirectory(prefix="lab-") as folder:
        lab = Lab(Path(folder))
        _write_configs(lab, program("ssh-keygen"))
        script, pipe = Path(__file__).with_name("lab.sh"), subprocess.PIPE
        environment = {"PATH": PATH, "SSHD": program("sshd")}
        with subprocess.Popen([*unshare, "sh", script, folder], stdin=pipe, stdout=pipe, env=environment) as holder:
            assert holder.stdout.readline() == b"ready\n"
            (lab.folder / "enter.py").write_text(f"process, path = {holder.pid}, {PATH!r}{ENTER}")
            lab.holder = holder.pid
            yield lab
