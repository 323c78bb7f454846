"""Choosing packets by address."""

import ipaddress

import numpy as np
import pandas as pd

from .errors import CaptureError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def parse_network(text: str | Network) -> Network:
    try:
        return ipaddress.ip_network(str(text).strip(), strict=False)
    except ValueError:
        raise CaptureError(f"{text!r} is not an IP address or network, such as 192.0.2.7 or 192.0.2.0/24") from None


def in_network(addresses: pd.Series, *networks: str | Network) -> np.ndarray:
    """Which rows of the column `src` or `dst` lie in any of `networks`. Each distinct address is tested once."""
    wanted = [parse_network(network) for network in networks]
    names = addresses.cat.categories
    if all(network.num_addresses == 1 for network in wanted):
        inside = names.isin([str(network.network_address) for network in wanted])
    else:
        inside = [any(address in network for network in wanted) for address in map(ipaddress.ip_address, names)]
    return np.append(inside, False).astype(bool)[addresses.cat.codes.to_numpy()]
