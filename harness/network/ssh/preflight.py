"""Checking real machines before a trial depends on them."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from ipaddress import ip_network
from pathlib import Path

from laglab.errors import InputError, RunError

from ....emulator.link import Link, Rule
from ....experiments.echo import PORT
from ....experiments.workloads.watching import wait_listening
from ..agent.requests import RouterFacts
from ..layouts import SERVER
from .machines import Machines
from .real_network import RealNetwork

_CLOCK_SLACK_S = 0.5
_BASE_SLACK_MS = 1
_AT_ONCE = 8  # below sshd's usual limit on logins in progress, for machines behind one jump host


def refuse_failures(failures: Sequence[str]) -> None:
    if failures:
        raise RunError("\n  ".join(["the testbed is not ready:", *dict.fromkeys(failures)]))


def _failure(check: Callable[[], object]) -> str:
    try:
        check()
    except (InputError, RunError) as error:
        return str(error)
    return ""


def connect_all(machines: Machines) -> None:
    """Log in everywhere, which checks sudo, versions and forwarding, and put every machine's failure in one message."""
    starts = [machines.router.agent, *(end.programs.agent for end in machines.ends if end.programs)]
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        refuse_failures([failure for failure in pool.map(_failure, starts) if failure])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C, closing the testbed ends the logins


def _echoes(hosts: RealNetwork) -> bool:
    echo = [hosts.python, "-m", "laglab.experiments.echo"]
    wait_listening(hosts.server, PORT, hosts.server.start([*echo, "serve"]), 60)
    probe = [*echo, "probe", hosts.server.address, "--count=5", "--patience-s=1"]
    return hosts.clients[0].start(probe).wait(60) == 0


def _crossing(hosts: RealNetwork, facts: RouterFacts) -> Iterator[str]:
    """Warnings about one station. It raises where packets are seen to go another way."""
    (client,), server = hosts.clients, hosts.server
    client_side, server_side = hosts.accesses[client.name], hosts.accesses[SERVER]
    title = client_side.end.title
    hosts.apply([Rule(ip_network(client.address), Link(), "udp", PORT)])
    if not client_side.end.programs:
        return
    if not server.address:
        if not set(client_side.agent.checks.gateways()[:1]) & set(facts.addresses):
            yield f"the default route of {title} is not the router, so its traffic may go another way"
        return
    source = client_side.agent.checks.source_toward(server.address)
    if source != client.address:
        way = f"reaches {server.address} from {source}" if source else f"has no route to {server.address}"
        raise RunError(f"{title} {way}; it must do so from {client.address}, through the router")
    answered = bool(server_side.end.programs) and _echoes(hosts)
    if not server_side.end.programs:
        client_side.agent.checks.send_empty(server.address, PORT, 2)
    time.sleep(0.2)
    up, down = (counts.passed for counts in hosts.read().counts)
    if not up:
        nat = "" if facts.follows_nat else "; NAT needs nftables"
        raise RunError(
            f"packets from {title} to {server.address} do not cross the router; route them through it, "
            f"and let its firewall forward UDP port {PORT}{nat}"
        )
    if answered and not down:
        raise RunError(f"the server's answers to {title} do not cross the router; route {client.address} through it")
    if server_side.end.programs and not answered:
        yield f"the server did not answer {title} on UDP port {PORT}; check its firewall, and its route back"
    if answered:
        yield from hosts.try_bulk(PORT)


def uneven_bases(bases_ms: Mapping[str, float | None]) -> Iterator[str]:
    """`rtt_includes_base` takes the first client's base round trip for every client's."""
    (first, first_ms), *others = bases_ms.items()
    for title, base_ms in others:
        if first_ms is not None and (base_ms is None or abs(base_ms - first_ms) > _BASE_SLACK_MS):
            own = "cannot be measured" if base_ms is None else f"is {base_ms:.1f} ms"
            yield (
                f"rtt_includes_base counts the {first_ms:.1f} ms of {first} for every client, but the base round trip "
                f"of {title} {own}, so its totals would be wrong; turn that off, and add base_rtt_ms yourself"
            )


def check_paths(
    machines: Machines,
    facts: RouterFacts,
    open_station: Callable[[Path, int], AbstractContextManager[RealNetwork]],
    *,
    even_bases: bool,
) -> list[str]:
    """See that each managed client's traffic really crosses the router, and give the warnings."""
    warnings, failures, bases_ms = [], [], {}
    for index, station in enumerate(machines.inventory.client):
        title = machines.stations[index].title
        with tempfile.TemporaryDirectory(prefix="laglab-") as folder:
            try:
                with open_station(Path(folder), index) as hosts:
                    warnings += _crossing(hosts, facts)
                    bases_ms[title] = hosts.legs[0].total_ms
                    if not station.ssh and hosts.legs[0].client_ms is None:
                        warnings.append(f"{title} does not answer ping: it is off, or its firewall drops ping")
            except (InputError, RunError) as error:
                failures.append(str(error))
        if facts.routes_ipv6[index] and not station.address6:
            warnings.append(f"the router forwards IPv6, and {title} has no address6, so IPv6 would spoil a trial")
    refuse_failures(failures)
    if even_bases:
        refuse_failures(list(uneven_bases(bases_ms)))
    if not facts.follows_nat:
        warnings.append("the router has no working nftables, so if it does NAT, packets going up will not be impaired")
    agents = [end.programs.current for end in machines.ends if end.programs and end.programs.current]
    for connection in (agent.connection for agent in agents):
        off_s = abs(connection.clock_ahead_s)
        if off_s > _CLOCK_SLACK_S:
            warnings.append(f"the clock of {connection.target} is {off_s:.1f} s off; only probe rounds mind")
    return list(dict.fromkeys(warnings))
