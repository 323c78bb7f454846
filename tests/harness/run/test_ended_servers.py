"""A server that ends by itself with status 0 fails the trial only if it cut a client short."""

import subprocess

import pytest

from laglab.harness import run_study
from laglab.harness.audit.cut_short import ends_in_a_cycle

TCP_SERVER = "import os, socket, time\nlistener = socket.create_server(('', 7000))\npeer = listener.accept()[0]\n"
TCP_CLIENT = "peer = socket.create_connection(server)\n"
UDP_SERVER = "import socket\nudp = socket.socket(type=socket.SOCK_DGRAM)\nudp.bind(('', 7000))\n"
UDP_CLIENT = "udp = socket.socket(type=socket.SOCK_DGRAM)\nudp.settimeout(1)\nudp.connect(server)\n"
ECHO_TWICE = TCP_SERVER + "for _ in range(2): peer.send(peer.recv(9))\n"
ANSWER_TWICE = UDP_SERVER + "for _ in range(2): udp.sendto(*udp.recvfrom(9))\n"
# It stops quietly at an error, as many clients do, and outlives the server however busy the machine is.
CLIENT = """
import pathlib, socket, sys, time
server = sys.argv[1], 7000
try: exec(sys.argv[3])
except OSError: pass
status = pathlib.Path("/proc", pathlib.Path(sys.argv[2], "pid").read_text().strip(), "status")
try:
    while "zombie" not in status.read_text(): time.sleep(0.02)
except OSError: pass
"""


def asking(times, over=TCP_CLIENT):
    name = over.split()[0]
    return over + f"for _ in range({times}):\n {name}.send(b'ping')\n if not {name}.recv(9): break\n"


def attempt_at(tmp_path, server, client, link=None, **workload):
    noting_pid = ["sh", "-c", 'echo $$ > "$0/pid"; exec "$@"', "{folder}"]
    keys = {
        "server": [*noting_pid, *server],
        "client": ["{python}", "-ISc", CLIENT, "{server}", "{folder}", client],
        "outcomes": {"time_s": {"time": True}},
    }
    study = {
        "workload": {"kind": "command", "port": 7000, **keys, **workload},
        "link": {"rtt": "20ms", **(link or {})},
        "audit": {"tolerance": "50ms", "cpu_wait": "100%"},
        "design": {"repeats": 1, "retries": 0},
    }
    (attempt,) = run_study(study, tmp_path / "run").attempts
    return attempt


def python(script):
    return ["{python}", "-ISc", script]


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("server", "client", "said"),
    [
        pytest.param(ECHO_TWICE + "peer.recv(9)", asking(5), "no answer", id="it reads a request and ends"),
        slow(ECHO_TWICE, asking(5), "no answer", name="it ends between two requests"),
        slow(ANSWER_TWICE, asking(5, UDP_CLIENT), "no answer", name="it ends between two datagrams"),
        slow(
            ECHO_TWICE + "listener.close()", asking(2) + TCP_CLIENT, "refused", name="it serves one connection of two"
        ),
        slow(TCP_SERVER + "peer.recv(9)", TCP_CLIENT + "peer.sendall(bytes(10**7))", "reset", name="it ends an upload"),
        slow(TCP_SERVER, TCP_CLIENT + "peer.recv(9)", "any data", name="it only accepts"),
    ],
)
def test_a_server_that_cuts_its_client_short_fails_the_trial(tmp_path, server, client, said):
    attempt = attempt_at(tmp_path, python(server), client)
    assert attempt.status == "failed" and said in attempt.reason


@pytest.mark.parametrize(
    ("server", "client"),
    [
        pytest.param(ECHO_TWICE, asking(2), id="it answers every request"),
        slow(ANSWER_TWICE, asking(2, UDP_CLIENT) + "udp.send(b'bye')", name="a farewell datagram finds it gone"),
        slow(ECHO_TWICE, asking(2) + "peer.send(b'bye'); peer.recv(9)", name="a farewell is reset"),
        slow(ECHO_TWICE + "peer.recv(9)", asking(2) + "peer.send(b'q'); peer.recv(9)", name="it is told to quit"),
        slow(
            ECHO_TWICE + "peer.recv(9)",
            TCP_CLIENT + "for word in b'a', b'long', b'q':\n peer.send(word); peer.recv(9)",
            name="a farewell is as long as an earlier request",
        ),
        slow(
            TCP_SERVER + "peer.recv(50000, socket.MSG_WAITALL)",
            TCP_CLIENT + "peer.sendall(bytes(50000)); peer.recv(9)",
            name="it hangs up once an upload is whole",
        ),
        slow(
            ECHO_TWICE + "peer.recv(9); peer.send(b'game over')",
            asking(3) + "peer.send(b'ping')",
            name="an input crosses its last word",
        ),
    ],
)
def test_a_server_that_has_served_its_client_may_end(tmp_path, server, client):
    attempt = attempt_at(tmp_path, python(server), client)
    assert attempt.status == "ok", attempt.reason


@pytest.mark.parametrize(
    ("sizes", "is_loop"),
    [
        ([37, 4, 4, 4], True),
        ([9, 30, 9, 30], True),
        ([4, 4], False),
        ([1000, 1000, 1, 4, 264, 1], False),  # iperf3's end of a test, its results, and its farewell
    ],
)
def test_a_loop_of_requests_is_told_from_a_farewell(sizes, is_loop):
    assert ends_in_a_cycle(sizes) == is_loop


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-R"], ["-u"]])
def test_a_one_shot_iperf3_is_sound(tmp_path, program, options):
    argv = [program("iperf3"), "-p7000", "-t1", *options, "-c"]
    client = f"import subprocess; subprocess.run({argv} + [server[0]], check=True)"
    attempt = attempt_at(tmp_path, ["iperf3", "-s1", "-p7000"], client, {"rate": "10Mbit/s"})
    assert attempt.status == "ok", attempt.reason


@pytest.mark.slow
def test_a_one_shot_tls_server_is_sound(tmp_path, program):
    pem = str(tmp_path / "key.pem")
    request = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=x", "-keyout", pem, "-out", pem + ".crt"]
    subprocess.run([program("openssl"), *request], check=True, capture_output=True)
    server = ["openssl", "s_server", "-key", pem, "-cert", pem + ".crt", "-accept", "7000", "-naccept", "1", "-www"]
    client = f"import subprocess; subprocess.run([{program('curl')!r}, '-ks', 'https://%s:%d' % server], check=True)"
    attempt = attempt_at(tmp_path, server, client)
    assert attempt.status == "ok", attempt.reason
