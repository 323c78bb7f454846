"""Picking one trial's packets out of the recordings of interfaces that others use too.

A router has no numpy, so this reads what little it needs of Ethernet and IP by itself.
"""

import heapq
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from ipaddress import ip_address
from pathlib import Path

from ....captures.packets.pcap import PcapReader, TimedFrame, append_packets, write_file_header
from ..layouts import CLIENT_CAPTURE
from .requests import ControlConnection

_ETHERNET_BYTES, _MAC_BYTES, _TCP = 14, 6, 6
_PORTS = struct.Struct("!HH")
_VLAN_TAGS, _IPV4, _IPV6 = (b"\x81\x00", b"\x88\xa8"), b"\x08\x00", b"\x86\xdd"


def _ends(frame: bytes) -> tuple[bytes, bytes, Sequence[int]] | None:
    """An IP packet's source and target, and its ports if it is TCP."""
    start = _ETHERNET_BYTES
    while frame[start - 2 : start] in _VLAN_TAGS:
        start += 4
    ether_type, ip = frame[start - 2 : start], frame[start : start + 64]
    if ether_type == _IPV4 and len(ip) >= 20:
        source, target, transport = ip[12:16], ip[16:20], ip[4 * (ip[0] & 15) :]
        is_later_fragment = ip[6] & 0x1F or ip[7]
        is_tcp = ip[9] == _TCP and not is_later_fragment
    elif ether_type == _IPV6 and len(ip) >= 40:
        source, target, transport = ip[8:24], ip[24:40], ip[40:]
        is_tcp = ip[6] == _TCP
    else:
        return None
    ports = _PORTS.unpack_from(transport) if is_tcp and len(transport) >= _PORTS.size else ()
    return source, target, ports


@dataclass(frozen=True)
class RecordedSide:
    """Of one interface. With the router's `mac` there, it stands only for the frames that enter, or that leave."""

    path: Path
    mac: bytes = b""
    is_entering: bool = False

    def has(self, frame: bytes) -> bool:
        start = 0 if self.is_entering else _MAC_BYTES  # of the frame's destination, or its source
        return frame.startswith(self.mac, start)


class CaptureFilter:
    """Makes a trial's captures, each from some recordings. The controller's own connections are left out."""

    def __init__(self, sources: Mapping[str, Sequence[RecordedSide]], control: Collection[ControlConnection]) -> None:
        self.sources = sources  # by capture
        self._control = {(ip_address(address).packed, each.port) for each in control for address in each.ends}
        self._readers: dict[RecordedSide, PcapReader] = {}  # each knows how far its recording has been read
        self.longest: dict[tuple[Path, bytes], int] = {}  # the bytes after Ethernet's header, by recording and source
        self.kept_pairs: set[tuple[bytes, bytes]] = set()  # each is a source and a target
        self.other_pairs: set[tuple[bytes, bytes]] = set()

    def _keeps(self, source: bytes, target: bytes, capture: str) -> bool:
        raise NotImplementedError

    def _kept(self, recording: RecordedSide, capture: str) -> Iterator[TimedFrame]:
        """Each new packet that is the trial's. The file may still be being written."""
        path = recording.path
        for time_ns, frame, frame_bytes in self._readers.setdefault(recording, PcapReader(path)).new_packets():
            ends = _ends(frame)
            if not ends or not recording.has(frame):
                continue
            source, target, tcp_ports = ends
            if any((address, port) in self._control for port in tcp_ports for address in (source, target)):
                continue
            if not self._keeps(source, target, capture):
                self.other_pairs.add((source, target))
                continue
            self.kept_pairs.add((source, target))
            if frame_bytes - _ETHERNET_BYTES > self.longest.get((path, source), 0):
                self.longest[path, source] = frame_bytes - _ETHERNET_BYTES
            yield time_ns, frame, frame_bytes

    def update(self, folder: Path) -> None:
        """Add what has been recorded since the last call to the captures in `folder`."""
        folder.mkdir(exist_ok=True)
        for name, recordings in self.sources.items():
            header = PcapReader(recordings[0].path).header()
            if header is None:
                continue
            with (folder / name).open("ab") as file:
                if file.tell() == 0:
                    write_file_header(file, header.link_type, header.snap_length)
                append_packets(file, heapq.merge(*(self._kept(recording, name) for recording in recordings)))


class MeshFilter(CaptureFilter):
    """Keeps what passes between any two of some hosts."""

    def __init__(
        self,
        sources: Mapping[str, Sequence[RecordedSide]],
        control: Collection[ControlConnection],
        hosts: Iterable[str],
    ) -> None:
        super().__init__(sources, control)
        self._hosts = {ip_address(address).packed for address in hosts}

    def _keeps(self, source: bytes, target: bytes, capture: str) -> bool:
        return source in self._hosts and target in self._hosts


class ClientFilter(CaptureFilter):
    """Keeps what passes between some clients and hosts beyond the router. The clients' capture must come first.

    NAT hides the client on the server side, so there it keeps whatever a client's peers send or get, unless another
    station's address shows. The controller tells the rest apart.
    """

    def __init__(
        self,
        sources: Mapping[str, Sequence[RecordedSide]],
        control: Collection[ControlConnection],
        clients: Iterable[str],
        other_stations: Iterable[str],
        is_beyond: Callable[[str], bool],
    ) -> None:
        super().__init__(sources, control)
        self._clients, self._others = ({ip_address(a).packed for a in each} for each in (clients, other_stations))
        self._is_beyond = cache(lambda packed: is_beyond(str(ip_address(packed))))
        self._peers: set[bytes] = set()

    def _keeps(self, source: bytes, target: bytes, capture: str) -> bool:
        if source in self._clients or target in self._clients:
            peer = target if source in self._clients else source
            keeps = self._is_beyond(peer)
            if keeps:
                self._peers.add(peer)
            return keeps
        if capture == CLIENT_CAPTURE or source in self._others or target in self._others:
            return False
        return source in self._peers or target in self._peers
