"""A sender's use of Nagle's algorithm costs as many round trips through the relay as between two hosts."""

import json
import sys
from pathlib import Path
from statistics import median

import pytest

from laglab.captures import count_rounds
from laglab.harness import open_link

pytestmark = pytest.mark.slow

WRITERS = Path(__file__).with_name("writers.py")
RTT_S = 0.3  # so long that a busy machine cannot add another
ROUND_TRIPS = {
    "one write": 1,
    "two writes": 2,
    "three writes": 2,
    "body over one segment": 2,
    "no delay": 1,
    "no delay, computing": 1,
    "no delay, many writes": 1,
    "corked": 1,
    "two writes of the client": 2,
    "no delay of the client": 1,
}


def round_trips(output):
    return {case: int(median(times_s) / RTT_S) for case, times_s in json.loads(output).items()}


def test_these_are_the_round_trips_between_two_hosts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writers = [sys.executable, "-IS", str(WRITERS)]
    with open_link(rtt=f"{RTT_S}s") as link:
        link.serve([*writers, "serve", "0.0.0.0"], port=7000)
        asked = link.client.run([*writers, "ask", link.server.address, "7000"])
    assert round_trips(asked.stdout) == ROUND_TRIPS


@pytest.mark.parametrize(
    ("address", "wrapper"), [("127.0.0.1", ""), ("::1", "unshare --map-user=1000 --map-group=1000")]
)
def test_a_server_on_this_machine_stalls_only_if_it_would_across_a_link(machine, address, wrapper):
    done = machine(f"""
        "$PYTHON" -IS {WRITERS} serve {address} & await '[ -e listening ]'
        {wrapper} "$PYTHON" -m laglab exec --rtt {RTT_S}s -- "$PYTHON" -IS {WRITERS} ask {{host}} 7000
    """)
    assert round_trips(done.stdout) == ROUND_TRIPS


def test_so_do_a_visitor_and_a_published_server_on_its_loopback(machine):
    done = machine(f"""
        laglab exec --rtt {RTT_S}s --publish 7001:7000 -- "$PYTHON" -IS {WRITERS} serve 127.0.0.1 &
        await '[ -e listening ]'
        "$PYTHON" -IS {WRITERS} ask 127.0.0.1 7001
    """)
    assert round_trips(done.stdout) == ROUND_TRIPS


def test_the_captures_name_the_stall(machine, tmp_path):
    machine(f"""
        "$PYTHON" -IS {WRITERS} serve 127.0.0.1 & await '[ -e listening ]'
        laglab exec --rtt {RTT_S}s --record out -- "$PYTHON" -IS {WRITERS} ask {{host}} 7000 'two writes'
    """)
    kinds = [each.kind for each in count_rounds(tmp_path / "out/client.pcap").rounds]
    assert kinds.count("nagle_stall") >= 3  # of five, since a machine that stands still for 40 ms hides one
