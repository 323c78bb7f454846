"""A router's interfaces: their forwarding, their offloads, and making side devices."""

import errno
import os
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pyroute2.ethtool.ioctl import ETH_SS_FEATURES, IoctlEthtool, NoSuchDevice, NotSupportedError
from pyroute2.netlink.exceptions import NetlinkError

from laglab.errors import InputError, RunError

from .netlink import Netlink

GROUP_BASE = 0x4C4C0000  # a job's side devices share the group GROUP_BASE + its number
SHORT_LIVED_JOB = 0xFFFF  # the number for side devices that are about to be deleted together
_UNICAST = 1


@dataclass(frozen=True)
class Interface:
    name: str
    index: int
    mtu: int
    is_ethernet: bool = True  # or else a tunnel, whose packets start with their IP header
    bridge: int = 0  # the index of the bridge that it is a port of


@dataclass(frozen=True)
class Hop:
    index: int  # of the interface that packets leave by
    gateway: str  # the destination itself, where that is a neighbour


def hop_toward(netlink: Netlink, address: str) -> Hop | None:
    """None for this machine's own addresses, and where there is no route."""
    try:
        (route,) = netlink.route.route("get", dst=address)
    except NetlinkError:
        return None
    if route["type"] != _UNICAST:
        return None
    return Hop(route.get("oif"), route.get("gateway") or address)


def route_index(netlink: Netlink, address: str) -> int | None:
    hop = hop_toward(netlink, address)
    return hop.index if hop else None


def forwards(version: int, interfaces: Iterable[Interface]) -> bool:
    names = [interface.name for interface in interfaces] if version == 4 else ["all"]
    paths = [Path(f"/proc/sys/net/ipv{version}/conf/{name}/forwarding") for name in names]
    return any(path.exists() and path.read_text().strip() != "0" for path in paths)


def require_forwarding(version: int, interfaces: Iterable[Interface]) -> None:
    if not forwards(version, interfaces):
        setting = "net.ipv4.ip_forward" if version == 4 else "net.ipv6.conf.all.forwarding"
        raise InputError(
            f"this machine does not forward IPv{version}, and only forwarded packets are impaired; "
            f"if it is the router, run `sysctl -w {setting}=1`; to impair a program on it, use `laglab exec`"
        )


class _Ethtool(IoctlEthtool):
    """Reads the names of features only once. All interfaces share them, and pyroute2 takes 0.6 ms to decode them."""

    _feature_names: ClassVar[list[str]] = []

    def get_stringset(self, set_id: int = ETH_SS_FEATURES, drvinfo_offset: int = 0, null_terminate: int = 1) -> list:
        assert set_id == ETH_SS_FEATURES
        if not _Ethtool._feature_names:
            _Ethtool._feature_names = super().get_stringset(set_id)
        return _Ethtool._feature_names


@contextmanager
def _ethtool(name: str) -> Iterator[IoctlEthtool]:
    try:
        with closing(_Ethtool(name)) as ethtool:
            yield ethtool
    except NoSuchDevice as error:  # pyroute2's own, where every other call raises OSError
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV), name) from error


def offloads_on(name: str, *, checksums: bool = False) -> list[str]:
    """The offloads, by ethtool's names, that would make one frame of several packets or leave a checksum undone."""
    words = ["segmentation", "rx-gro", "rx-lro", "gso-list"]
    if checksums:
        words.append("tx-checksum")
    with _ethtool(name) as ethtool:
        features = ethtool.get_features()
    return [
        feature
        for feature, *_ in features
        if any(word in feature for word in words) and features.is_available(feature) and features.is_requested(feature)
    ]


def active_offloads(name: str, among: Sequence[str]) -> list[str]:
    """Which of these offloads are active, including those that the driver has fixed on."""
    with _ethtool(name) as ethtool:
        features = ethtool.get_features()
    return [feature for feature, *_ in features if feature in among and features.is_active(feature)]


def set_offloads(name: str, offloads: Sequence[str], *, on: bool) -> None:
    with _ethtool(name) as ethtool:
        features = ethtool.get_features()
        for offload in offloads:
            features[offload] = on
        with suppress(NotSupportedError):  # what pyroute2 makes of the kernel's note that an offload awaits another
            ethtool.set_features(features)


def disable_offloads(name: str) -> None:
    """Turn off segmentation, receive and checksum offloads, so that each frame is one whole packet, as on a wire."""
    set_offloads(name, offloads_on(name, checksums=True), on=False)


def raise_side_device(netlink: Netlink, name: str, job_number: int, mtu: int | None = None) -> int:
    """Bring up a device that was just made for a job, with IPv6 off so that it sends nothing, and give its index."""
    # rp_filter keeps the broadcasts that cross a bridge from reaching the router's own programs a second time.
    for setting in (f"ipv6/conf/{name}/disable_ipv6", f"ipv4/conf/{name}/rp_filter"):
        with suppress(OSError):  # a kernel may lack IPv6, and a container may not allow it
            Path("/proc/sys/net", setting).write_text("1")
    index = socket.if_nametoindex(name)
    size = {"mtu": mtu} if mtu else {}
    netlink.route.link("set", index=index, state="up", group=GROUP_BASE + job_number, **size)
    return index


def wait_running(netlink: Netlink, index: int) -> None:
    """Wait until the kernel has noticed an interface's carrier. Until then, it drops what it is given."""
    deadline = time.monotonic() + 10
    while True:
        link = netlink.route.link("get", index=index)[0]
        if link.get("operstate") in ("UP", "UNKNOWN"):
            return
        if time.monotonic() > deadline:
            raise RunError(f"the interface {link.get('ifname')} did not come up")
        time.sleep(0.002)
