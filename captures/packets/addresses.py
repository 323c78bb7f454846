"""Choosing packets by address."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from ..selection import IpNetwork, parse_network

if TYPE_CHECKING:
    import pandas as pd

# Private (RFC 1918), behind a carrier's NAT, link-local, and IPv6's unique local and link-local addresses.
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16", "fc00::/7", "fe80::/10")
_MULTICAST = ("224.0.0.0/4", "ff00::/8")


def packed_address(text: str) -> bytes:
    """An address as its 4 or 16 bytes. Raises OSError or ValueError if it is no address."""
    return socket.inet_pton(socket.AF_INET6 if ":" in text else socket.AF_INET, text)


def endpoint(address: str, port: float) -> str:
    return f"[{address}]:{int(port)}" if ":" in address else f"{address}:{int(port)}"


def network_test(addresses: "pd.Series") -> Callable[[str | IpNetwork], np.ndarray]:
    """A function that says which rows of the column `src` or `dst` lie in a network. Addresses are parsed once."""
    return _network_test(addresses.cat.categories.tolist(), addresses.cat.codes.to_numpy())


def _network_test(names: Sequence[str], codes: np.ndarray) -> Callable[[str | IpNetwork], np.ndarray]:
    packed = [packed_address(name) for name in names]
    keys = np.array([*map(_key, packed), b""], dtype="S17")  # the last is for rows that have no address
    order = np.argsort(keys)
    ranks = np.argsort(order)[codes]  # of each row's address, among the sorted keys
    keys = keys[order]

    def within(network: str | IpNetwork) -> np.ndarray:
        network = parse_network(network)
        first, last = _key(network.network_address.packed), _key(network.broadcast_address.packed)
        return (keys.searchsorted(first) <= ranks) & (ranks < keys.searchsorted(last, "right"))

    return within


def _key(packed: bytes) -> np.bytes_:
    """A key that sorts by IP version, then by address."""
    return np.bytes_(bytes([len(packed)]) + packed.rstrip(b"\0"))


def in_network(addresses: "pd.Series", *networks: str | IpNetwork) -> np.ndarray:
    """Which rows of the column `src` or `dst` lie in any of `networks`."""
    wanted = [parse_network(network) for network in networks]
    if all(network.num_addresses == 1 for network in wanted):
        names = {str(network.network_address) for network in wanted}
        coded: Any = addresses.array
        inside = [name in names for name in coded.categories.tolist()]
        return np.array([*inside, False])[coded.codes]
    return reduce(np.logical_or, map(network_test(addresses), wanted))


def names_in_network(names: Sequence[str], network: str) -> np.ndarray:
    """Which of these addresses lie in a network."""
    wanted = parse_network(network)
    if wanted.num_addresses == 1:  # spares parsing each of a million addresses
        address = str(wanted.network_address)
        return np.array([name == address for name in names], bool)
    return _network_test(names, np.arange(len(names)))(wanted)


@dataclass(frozen=True)
class AddressKinds:
    """A value for each of a capture's addresses."""

    is_private: np.ndarray  # behind a home's or a carrier's NAT, or on one link
    is_group: np.ndarray  # multicast, or what may be a subnet's broadcast
    network: np.ndarray  # the same for public addresses of one /16, or one /48


def _leading_48_bits(names: Sequence[str]) -> np.ndarray:
    """Each address as a number: the whole of an IPv4 address, or the first 48 bits of an IPv6 address."""
    starts = (socket.inet_pton(socket.AF_INET6, n)[:6] if ":" in n else b"\0\0" + socket.inet_aton(n) for n in names)
    return np.frombuffer(b"\0\0".join([b"", *starts]), ">i8").astype(np.int64)  # each is padded to eight bytes


@cache
def _ranges(networks: tuple[str, ...]) -> list[np.ndarray]:
    """The first and last address of each network, as `_leading_48_bits` numbers them."""
    return [_leading_48_bits([str(network[0]), str(network[-1])]) for network in map(parse_network, networks)]


def _in_any(numbers: np.ndarray, networks: tuple[str, ...]) -> np.ndarray:
    return reduce(np.logical_or, ((first <= numbers) & (numbers <= last) for first, last in _ranges(networks)))


def address_kinds(names: Sequence[str]) -> AddressKinds:
    numbers = _leading_48_bits(names)
    is_ipv4 = numbers < 1 << 32
    is_private = _in_any(numbers, _PRIVATE)
    ends_in_255 = is_ipv4 & (numbers & 0xFF == 0xFF)
    public_network = np.where(is_ipv4, numbers >> 16, numbers)
    network_of_its_own = (1 << 48) + np.arange(len(numbers))
    return AddressKinds(
        is_private=is_private,
        is_group=_in_any(numbers, _MULTICAST) | ends_in_255,
        network=np.where(is_private, network_of_its_own, public_network),
    )
