"""What every engine must do, measured on packets by instruments that share no code with the engines or the audit."""

import itertools
import json
import math
import socket
import threading
import time
from ipaddress import ip_network
from statistics import fmean, median, pstdev, quantiles

import pytest

from laglab.emulator import Rule, make_link
from laglab.harness.network.layouts import server_with_clients, with_player_links

ENGINES = ["wire", pytest.param("sanitized", marks=pytest.mark.slow), "netem"]
pytestmark = pytest.mark.parametrize("testbed", ENGINES, indirect=True)


def impair(hosts, folder=".", **keys):
    hosts.apply(with_player_links(hosts.network, [make_link(folder, **keys)]).rules)
    hosts.start_clock()
    return time.time()


def near(delays_ms, expected_ms, slack_ms):
    return expected_ms - 0.5 <= median(delays_ms) <= expected_ms + slack_ms


def runs_of(numbers):
    return [len(list(run)) for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]


@pytest.mark.parametrize("ipv6", [False, True])
def test_each_direction_gets_its_own_delay(hosts, send, slack_ms, ipv6):
    impair(hosts, up={"delay": "20ms"}, down={"delay": "0.07s"})
    up = send(hosts.clients[0], hosts.server, 30, 5, wait_s=0.3, ipv6=ipv6)
    down = send(hosts.server, hosts.clients[0], 30, 5, wait_s=0.3, ipv6=ipv6)
    assert up.numbers == down.numbers == list(range(30))
    assert near(up.delays_ms, 20, slack_ms)
    assert near(down.delays_ms, 70, slack_ms)


def test_ping_sees_the_round_trip_and_not_twice_it(hosts, program, slack_ms):
    impair(hosts, rtt="60ms")
    output = hosts.clients[0].run([program("ping"), "-c15", "-i0.02", hosts.server.address]).stdout
    assert near(
        [float(line.split("time=")[1][:-3]) for line in output.splitlines() if "time=" in line], 60, 2 * slack_ms
    )


@pytest.mark.slow
def test_ten_seconds_of_delay_loses_nothing_not_even_the_first_packets(hosts, send, slack_ms):
    impair(hosts, up={"delay": "10s"})
    stream = send(hosts.clients[0], hosts.server, 1500, 0.5, wait_s=10.5)
    assert stream.numbers == list(range(1500))  # more than netem's default limit of 1,000 were inside at once
    assert near(stream.delays_ms, 10_000, slack_ms)


def test_going_back_to_zero_keeps_nothing_of_the_old_link(hosts, send, slack_ms):
    impair(hosts, rtt="200ms", jitter="20ms", loss="50%", rate="64kbit/s")
    impair(hosts, rtt=0)
    stream = send(hosts.clients[0], hosts.server, 50, 5, wait_s=0.3, size=1000)
    assert not stream.lost
    assert near(stream.delays_ms, 0, slack_ms)


@pytest.mark.parametrize(
    ("distribution", "lower", "middle", "upper"),
    [  # quartiles in standard deviations, from each distribution's formula
        ("normal", -0.674, 0, 0.674),
        ("uniform", -0.866, 0, 0.866),
        ("pareto", -0.50, -0.30, 0.11),
        ("paretonormal", -0.57, -0.24, 0.26),
    ],
)
@pytest.mark.slow
def test_jitter_is_a_standard_deviation_in_every_shape(hosts, send, slack_ms, distribution, lower, middle, upper):
    impair(hosts, up={"delay": "200ms", "jitter": "40ms", "distribution": distribution, "reorder": True})
    stream = send(hosts.clients[0], hosts.server, 1500, 0.5, wait_s=1.6)
    assert not stream.lost
    for seen, expected in zip(quantiles(stream.delays_ms, n=4), (lower, middle, upper), strict=True):
        assert -8 < seen - (200 + 40 * expected) < 8 + slack_ms
    assert stream.numbers != sorted(stream.numbers)
    if distribution == "uniform":
        assert min(stream.delays_ms) > 200 - 40 * math.sqrt(3) - 1


def test_a_file_of_measured_delays_gives_jitter_its_shape(hosts, send, slack_ms, tmp_path):
    (tmp_path / "delays.txt").write_text("1\n3\n" * 10)
    impair(hosts, tmp_path, up={"delay": "100ms", "jitter": "40ms", "distribution": "delays.txt", "reorder": True})
    delays = send(hosts.clients[0], hosts.server, 200, 2, wait_s=0.4).delays_ms
    assert near([delay for delay in delays if delay < 100], 60, slack_ms)
    assert near([delay for delay in delays if delay > 100], 140, slack_ms)


def test_jitter_keeps_order_unless_told_otherwise_which_raises_the_mean(hosts, send):
    impair(hosts, up={"delay": "100ms", "jitter": "30ms"})
    stream = send(hosts.clients[0], hosts.server, 300, 2, wait_s=0.5)
    assert stream.numbers == list(range(300))
    assert fmean(stream.delays_ms) > 115


@pytest.mark.slow
def test_jitter_about_zero_is_clipped_at_zero(hosts, send, slack_ms):
    impair(hosts, up={"jitter": "100ms", "reorder": True})
    delays = send(hosts.clients[0], hosts.server, 800, 1, wait_s=0.6).delays_ms
    assert 0.38 < fmean(delay < 3 * slack_ms for delay in delays) < 0.68
    assert 30 < fmean(delays) < 50 + slack_ms  # 100 / sqrt(2 pi) is 39.9
    assert 45 < pstdev(delays) < 72


@pytest.mark.parametrize(("burst", "mean_run"), [({}, 1.25), ({"loss_burst": 4}, 4)])
def test_loss_comes_at_the_stated_rate_in_runs_of_the_stated_length(hosts, send, burst, mean_run):
    impair(hosts, up={"loss": "20%", **burst})
    stream = send(hosts.clients[0], hosts.server, 5000, 0.05, wait_s=0.3)
    assert 0.135 < len(stream.lost) / 5000 < 0.265
    assert 0.75 < fmean(runs_of(stream.lost)) / mean_run < 1.3
    counts = hosts.read().counts[0]
    assert (counts.passed, counts.lost, counts.overflowed) == (len(stream.arrivals), len(stream.lost), 0)


def test_loss_and_duplication_do_not_cancel_each_other(hosts, send):
    impair(hosts, up={"delay": "5ms", "loss": "15%", "duplicate": "20%"})
    stream = send(hosts.clients[0], hosts.server, 5000, 0.05, wait_s=0.3)
    delivered = len(set(stream.numbers))
    assert 0.126 < len(stream.lost) / 5000 < 0.174
    assert 0.17 < (len(stream.numbers) - delivered) / delivered < 0.23


def test_a_full_packet_takes_94_ms_behind_128_kbit(hosts, send, slack_ms):
    impair(hosts, up={"delay": "30ms", "rate": "128kbit/s"})
    assert near(send(hosts.clients[0], hosts.server, 7, 150, size=1500, wait_s=0.3).delays_ms, 30 + 93.75, slack_ms)
    burst = send(hosts.clients[0], hosts.server, 12, 0, size=1500, wait_s=1.4)
    gaps = [(b - a) * 1000 for (_, a), (_, b) in itertools.pairwise(burst.arrivals)]
    assert median(gaps) == pytest.approx(93.75, abs=slack_ms / 2)


@pytest.mark.slow
def test_the_bottleneck_has_its_own_queue_and_overflow_is_not_loss(hosts, send):
    impair(hosts, up={"delay": "500ms", "rate": "32kbit/s", "queue_packets": 4})
    stream = send(hosts.clients[0], hosts.server, 20, 0, size=1500, wait_s=2.4)
    assert stream.numbers == [0, 1, 2, 3]
    counts = hosts.read().counts[0]
    assert (counts.passed, counts.lost, counts.overflowed, counts.held) == (4, 0, 16, 0)


def test_a_schedule_steps_spikes_and_cuts_out_with_nothing_else_lost_or_unshaped(hosts, send, slack_ms):
    schedule = [
        {"at": "1s", "delay": "80ms"},
        {"at": "2s", "for": "1s", "delay": "200ms"},
        {"at": "4s", "for": "1s", "loss": "100%"},
    ]
    start = impair(hosts, delay="30ms", schedule=schedule)
    stream = send(hosts.clients[0], hosts.server, 560, 10, wait_s=0.4)
    for second, delay_ms in [(0, 30), (1, 80), (2, 200), (3, 80), (5, 80)]:
        assert near(stream.delays_between(start + second + 0.25, start + second + 0.75), delay_ms, slack_ms)
    assert not stream.delays_between(start + 4.25, start + 4.75)
    assert all(3.6 < stream.sent_s[number] - start < 5.4 for number in stream.lost)
    assert min(stream.delays_ms) > 29.5
    assert stream.numbers == sorted(stream.numbers)


def test_a_schedule_can_lift_a_rate_and_jitter(hosts, send, slack_ms):
    lifted = [{"at": "0.2s", "rate": "unlimited", "jitter": 0}]
    impair(hosts, delay="20ms", jitter="10ms", rate="64kbit/s", schedule=lifted)
    time.sleep(0.6)
    assert near(send(hosts.clients[0], hosts.server, 30, 5, size=1500, wait_s=0.3).delays_ms, 20, slack_ms)


@pytest.mark.slow
def test_a_trace_is_replayed_and_starts_over(hosts, send, slack_ms, tmp_path):
    (tmp_path / "trace.txt").write_text("rtt_ms\n40\n120\nlost\n80\n")
    start = impair(hosts, tmp_path, rtt_trace="trace.txt", trace_interval="600ms")
    stream = send(hosts.clients[0], hosts.server, 360, 10, wait_s=0.3)
    for index, delay_ms in [(1, 60), (3, 40), (4, 20), (5, 60)]:
        assert near(stream.delays_between(start + index * 0.6 + 0.15, start + index * 0.6 + 0.45), delay_ms, slack_ms)
    assert not stream.delays_between(start + 1.35, start + 1.65)


def test_replacing_the_rules_loses_no_packet_and_lets_none_through_unshaped(hosts, send):
    impair(hosts, delay="300ms")
    changes = threading.Thread(target=lambda: [impair(hosts, delay=f"{ms}ms") for ms in (150, 250, 100, 200)])
    changes.start()
    streams = [send(hosts.clients[0], hosts.server, 500, 2, wait_s=0.5)]
    while changes.is_alive():
        streams.append(send(hosts.clients[0], hosts.server, 500, 2, wait_s=0.5))
    for stream in streams:
        assert sorted(stream.numbers) == list(range(500))
        assert min(stream.delays_ms) > 99.5


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_rule_takes_ranges_and_lists_of_ports_and_a_peer(hosts, send, slack_ms, ipv6):
    client, server = hosts.clients[0], hosts.server
    host, peer = (ip_network(each.address6 if ipv6 else each.address) for each in (client, server))
    other = ip_network(peer.network_address + 1)
    ranged = Rule(host, make_link(delay="40ms"), port="3478,27015-27030", peer=peer)
    hosts.apply([Rule(host, make_link(delay="80ms"), peer=other), ranged])
    for port, delay_ms in [(27014, 0), (27015, 40), (27023, 40), (27030, 40), (27031, 0), (3478, 40)]:
        assert near(send(client, server, 9, 40, wait_s=0.1, ipv6=ipv6, port=port).delays_ms, delay_ms, slack_ms)
    assert near(send(server, client, 9, 40, wait_s=0.1, ipv6=ipv6, source_port=27016).delays_ms, 40, slack_ms)
    assert [counts.passed_bytes for counts in hosts.read().counts] == [0, 0, 36 * 64, 9 * 64]


@pytest.mark.parametrize("ipv6", [False, True])
def test_rules_choose_by_host_protocol_and_port_and_the_first_wins(hosts, send, slack_ms, ipv6):
    client, server = hosts.clients[0], hosts.server
    host = ip_network(client.address6 if ipv6 else client.address)
    hosts.apply(
        [
            Rule(host, make_link(delay="150ms"), "tcp", 5000),
            Rule(host, make_link(delay="100ms"), "udp", 5000),
            Rule(host, make_link(delay="60ms"), port=6000),
            Rule(host.supernet(4), make_link(delay="30ms"), "udp"),
        ]
    )
    for ports, delay_ms in [({}, 100), ({"port": 7000, "source_port": 6000}, 60), ({"port": 7000}, 30)]:
        assert near(send(client, server, 9, 40, wait_s=0.2, ipv6=ipv6, **ports).delays_ms, delay_ms, slack_ms)
    assert near(send(server, client, 9, 40, wait_s=0.2, ipv6=ipv6).delays_ms, 100, slack_ms)
    assert near(send(client, server, 9, 40, wait_s=0.2, ipv6=not ipv6).delays_ms, 0, slack_ms)
    assert [counts.passed for counts in hosts.read().counts] == [0, 0, 9, 9, 9, 0, 9, 0]
    # A datagram in fragments is as late as its first, which carries the ports.
    assert near(send(client, server, 9, 40, wait_s=0.2, ipv6=ipv6, size=3000).delays_ms, 100, slack_ms)


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.slow
def test_a_rule_takes_its_own_hosts_and_port_and_not_their_neighbours(testbed, tmp_path, send, slack_ms, ipv6):
    with testbed.open(server_with_clients(3), tmp_path) as hosts:  # their addresses end in 2, 3 and 4
        first, _, third = (ip_network(client.address6 if ipv6 else client.address) for client in hosts.clients)
        hosts.apply([Rule(first, make_link(delay="90ms"), port=5000), Rule(third.supernet(2), make_link(delay="40ms"))])
        for number, port, delay_ms in [(0, 5000, 90), (0, 5001, 0), (1, 5000, 0), (2, 5000, 40)]:
            for ends in itertools.permutations([hosts.clients[number], hosts.server]):
                assert near(send(*ends, 9, 40, wait_s=0.15, ipv6=ipv6, port=port).delays_ms, delay_ms, slack_ms)


def test_the_routers_own_traffic_is_never_impaired(hosts, send, slack_ms):
    cut = make_link(delay="1s", loss="100%")
    hosts.apply([Rule(ip_network("0.0.0.0/0"), cut), Rule(ip_network("::/0"), cut)])
    for ipv6, address in [(False, "10.77.0.1"), (True, "fd77::1")]:
        assert near(
            send(hosts.clients[0], hosts.router, 9, 40, wait_s=0.1, ipv6=ipv6, address=address).delays_ms, 0, slack_ms
        )
        assert near(send(hosts.router, hosts.clients[0], 9, 40, wait_s=0.1, ipv6=ipv6).delays_ms, 0, slack_ms)
    assert not send(hosts.clients[0], hosts.server, 9, 40, wait_s=0.1).arrivals


@pytest.mark.parametrize("ipv6", [False, True])
@pytest.mark.slow
def test_arp_and_neighbour_discovery_are_not_delayed(hosts, send, program, slack_ms, ipv6):
    for host in (hosts.router, hosts.server, hosts.clients[0]):
        assert host.run([program("ip"), "neigh", "flush", "all", "nud", "permanent"]).returncode == 0
    for interface in ("to-server", "to-clients"):  # a router asks for neighbours from a link-local address
        assert hosts.router.run([program("ip"), "addr", "add", "fe80::1/64", "dev", interface, "nodad"]).returncode == 0
    impair(hosts, delay="3.5s")
    stream = send(hosts.clients[0], hosts.server, 5, 20, wait_s=3.9, ipv6=ipv6)
    assert stream.numbers == list(range(5))
    assert near(stream.delays_ms, 3500, 20 * slack_ms)


def test_tcp_carries_a_megabyte_unharmed(hosts):
    impair(hosts, rtt="10ms", loss="0.2%")
    data = bytes(range(256)) * 4096
    with hosts.server.socket() as listener, hosts.clients[0].socket() as sender:
        listener.bind(("", 5000))
        listener.listen()
        sender.settimeout(60)
        sender.connect((hosts.server.address, 5000))
        thread = threading.Thread(target=lambda: (sender.sendall(data), sender.shutdown(socket.SHUT_WR)))
        thread.start()
        with listener.accept()[0] as receiver, receiver.makefile("rb") as file:
            receiver.settimeout(60)
            assert file.read() == data
        thread.join()
    assert hosts.read().counts[0].passed > len(data) / 1500  # so no offload made one packet of many


def test_irtt_sees_each_one_way_delay(hosts, program, slack_ms):
    impair(hosts, up={"delay": "15ms"}, down={"delay": "45ms"})
    hosts.server.start([program("irtt"), "server", "-b", hosts.server.address])
    while not hosts.server.listening(2112):
        time.sleep(0.05)
    done = hosts.clients[0].run([program("irtt"), "client", "-Q", "-i20ms", "-d1s", "-o", "-", hosts.server.address])
    stats = json.loads(done.stdout)["stats"]
    assert near([stats["send_delay"]["median"] / 1e6], 15, 3 * slack_ms)
    assert near([stats["receive_delay"]["median"] / 1e6], 45, 3 * slack_ms)
