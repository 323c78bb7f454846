"""A trial's rules as the engine of one station needs them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address, ip_network

from .....emulator.link import Link, Rule


@dataclass(frozen=True)
class Control:
    """One of the controller's SSH connections, known by its two addresses and the port that it was opened from."""

    ends: tuple[str, str]
    port: int


def station_rules(
    rules: Sequence[Rule], own: Sequence[str], others: Collection[str], control: Collection[Control]
) -> list[tuple[int | None, Rule]]:
    """Each with the number of the rule that it stands for, or None for one that lets a control connection pass.

    The engine meets a client's packets after NAT has replaced their source. It gets no other station's, so each
    rule is repeated at the end for any source.
    """
    spared = [
        (None, Rule(ip_network(near), Link(), "tcp", each.port, ip_network(far)))
        for each in control
        for near, far in (each.ends, each.ends[::-1])
        if near in own
    ]
    foreign = {ip_network(address) for address in others}
    plain = [*spared, *((number, rule) for number, rule in enumerate(rules) if rule.host not in foreign)]
    addresses = [ip_address(address) for address in own]
    translated = [
        (number, replace(rule, host=type(rule.host)((0, 0))))
        for number, rule in plain
        if any(address in rule.host for address in addresses)
    ]
    return plain + translated
