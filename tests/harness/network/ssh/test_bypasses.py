"""Traffic between a trial's machines that does not cross the link never passes as faithful."""

from contextlib import ExitStack, closing, contextmanager

import pytest

from laglab.experiments.study.testbed import settings_for
from laglab.harness import run_study
from laglab.harness.network.layouts import server_with_clients
from laglab.harness.network.ssh import bypasses
from laglab.harness.network.testbeds import open_testbed

pytestmark = pytest.mark.slow

LISTEN = "import socket, time; own = socket.create_server(('', 5000)); time.sleep(60)"
CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], 5000))"
DATAGRAM = "import socket, sys; udp = socket.socket(type=2); udp.connect((sys.argv[1], 9)); udp.send(b'x')"


@pytest.fixture(autouse=True)
def _strangers_again(lab):
    yield
    lab.forget_neighbours()


def attempt_at(lab, folder, script, *tables, **keys):
    """Each client also pings the server across the link, so that the audit has packets to pass."""
    client = ["sh", "-ec", f"ping -c1 {{server}}; {script}", "{python}", CONNECT, DATAGRAM]
    study = {
        "workload": {"kind": "command", "client": client, "outcomes": {"time_s": {"time": True}}, **keys},
        "link": {"rtt": "40ms"},
        "audit": {"tolerance": "50ms"},
        "design": {"repeats": 1, "retries": 0},
    }
    (attempt,) = run_study(study, folder / "run", testbed=lab.inventory(folder, *tables)).attempts
    assert attempt.status == "ok", attempt.reason
    return attempt


@contextmanager
def with_ipv6(lab):
    addresses = [("router", "wan", "0::1"), ("router", "lan", "1::1"), ("server", "eth0", "0::2")]
    forwarding = "sysctl -qw net.ipv6.conf.all.forwarding="
    with ExitStack() as stack:
        stack.enter_context(lab.changed("router", forwarding + "1", forwarding + "0"))
        for machine, interface, end in [*addresses, ("client1", "eth0", "1::2")]:
            address = f"fd77:{end}/64 dev {interface}"
            stack.enter_context(lab.changed(machine, f"ip address add {address} nodad", f"ip address del {address}"))
        for machine, subnet in (("server", 0), ("client1", 1)):
            route = f"default via fd77:{subnet}::1"
            stack.enter_context(lab.changed(machine, f"ip route add {route}", f"ip route del {route}"))
        yield


@contextmanager
def through_the_office(lab):
    """The client reaches the server's management address by another router."""
    routes = {"client1": "192.168.2.0/24 via 192.168.3.1", "server": "192.168.3.0/24 via 192.168.2.1"}
    forwarding = "sysctl -qw net.ipv4.ip_forward="
    with ExitStack() as stack:
        stack.enter_context(lab.changed("office", forwarding + "1", forwarding + "0"))
        for machine, route in routes.items():
            stack.enter_context(lab.changed(machine, f"ip route add {route}", f"ip route del {route}"))
        yield


@pytest.mark.parametrize("routed", [(), ("client1", "client2")])
def test_two_clients_that_talk_to_each_other_outside_a_mesh(lab, tmp_path, routed):
    with lab.routed(*routed):
        attempt = attempt_at(lab, tmp_path, "ping -c1 10.77.1.3", lab.server, lab.client1, lab.client2, clients=2)
    assert not attempt.faithful
    assert all(words in attempt.reason for words in ("the client one", "the client two", "mesh"))


def test_clients_that_talked_just_before_the_run_are_sound(lab, tmp_path):
    timing = "sysctl -qw net.ipv4.neigh.eth0.base_reachable_time_ms={} net.ipv4.neigh.eth0.delay_first_probe_time={}"
    with ExitStack() as stack:
        for client in ("client1", "client2"):
            stack.enter_context(lab.changed(client, timing.format(4000, 1), timing.format(30000, 5)))
        lab.sh("client1", "ping -c1 10.77.1.3")
        attempt = attempt_at(lab, tmp_path, "ping -c1 10.77.1.1", lab.server, lab.client1, lab.client2, clients=2)
    assert attempt.faithful, attempt.reason


def test_clients_that_never_stop_talking_are_warned_of_and_their_connections_still_count(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(bypasses, "_STALE_WITHIN_S", 0)
    lab.sh("client1", "ping -c1 10.77.1.3")
    script = '[ {player} = 2 ] || "$0" -c "$2" 10.77.1.3'
    with pytest.warns(UserWarning, match="keeps sending straight to the client"):
        attempt = attempt_at(lab, tmp_path, script, lab.server, lab.client1, lab.client2, clients=2)
    assert not attempt.faithful
    assert "10.77.1.3" in attempt.reason


def test_ipv6_crosses_the_link_only_with_address6(lab, tmp_path_factory):
    listed = f"{lab.server}address6 = 'fd77::2'\n", f"{lab.client1}address6 = 'fd77:1::2'\n"
    with with_ipv6(lab):
        with pytest.warns(UserWarning, match="address6"):
            unlisted = attempt_at(lab, tmp_path_factory.mktemp("unlisted"), "ping -c1 fd77::2")
        sound = attempt_at(lab, tmp_path_factory.mktemp("listed"), "ping -c1 fd77::2", *listed)
    assert not unlisted.faithful
    assert all(words in unlisted.reason for words in ("fd77:1::2", "address6"))
    assert sound.faithful, sound.reason
    assert [queue.received for queue in sound.audit] == [2, 2]


def test_an_unmanaged_clients_ipv6_to_a_server_that_is_named_nowhere(lab, tmp_path):
    inventory = lab.inventory(tmp_path, "[[client]]\naddress = '10.77.1.2'\n")
    with (
        with_ipv6(lab),
        closing(open_testbed(settings_for(str(inventory)))) as testbed,
        testbed.open(server_with_clients(), tmp_path) as hosts,
    ):
        hosts.record()
        lab.sh("client1", "ping -c1 10.77.0.2; ping -c1 fd77:1::1; ping -c1 fd77::2")
        (fault,) = hosts.finish().faults
    assert fault.kind == "bypassed"
    assert all(address in fault.message for address in ("fd77:1::2", "fd77::2"))


@pytest.mark.parametrize("source", ["$1", "$2"])
def test_a_server_that_is_reached_by_its_management_address(lab, tmp_path, source):
    with through_the_office(lab):
        script = f'"$0" -c "{source}" 192.168.2.2'
        attempt = attempt_at(lab, tmp_path, script, server=["{python}", "-c", LISTEN], port=5000)
    assert not attempt.faithful
    assert all(words in attempt.reason for words in ("192.168.2.2", "the server"))
