import asyncio
import struct
import subprocess

import pandas as pd
import pytest
from scapy.layers.dns import DNS, DNSQR, DNSRR
from scapy.layers.dot11 import Dot11, RadioTap
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, fragment6
from scapy.layers.l2 import LLC, SNAP

from laglab.captures import CaptureError, characterise_capture, characterise_table, read_capture
from laglab.captures.packets.pcap import write_pcap
from laglab.captures.wireshark import summaries
from laglab.captures.wireshark import tshark as wireshark

V4, V6 = {"src": "192.0.2.1", "dst": "192.0.2.2"}, {"src": "2001:db8::1", "dst": "2001:db8::2"}
PORTS = {"sport": 40000, "dport": 40001}
PACKETS = [
    IP(**V4) / UDP(**PORTS) / bytes(9),
    IP(**V4, id=2) / TCP(**PORTS, flags="PA", seq=7, ack=9, window=1234) / bytes(6),
    IPv6(**V6) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / UDP(**PORTS) / bytes(30),
    IP(**V4, id=3) / ICMP(type=3, code=3) / IP(**V4) / UDP(**PORTS),
    IP(**V4, id=4) / IPv6(**V6) / TCP(**PORTS),
    *fragment(IP(**V4, id=5) / UDP(**PORTS) / bytes(3000), 1480),
    *fragment(IP(**V4, id=6) / TCP(**PORTS, flags="A") / bytes(2000), 1480),
    *fragment6(IPv6(**V6) / IPv6ExtHdrFragment(id=8) / UDP(**PORTS) / bytes(2000), 1280),
]


@pytest.fixture(autouse=True)
def tshark(program):
    return program("tshark")


def save(path, link_type, frames):
    with path.open("wb") as file:
        write_pcap(file, link_type, ((10**18 + 1001 * n, bytes(f), len(bytes(f))) for n, f in enumerate(frames)))
    return path


@pytest.fixture
def raw(tmp_path):
    return save(tmp_path / "raw.pcap", 101, PACKETS)


@pytest.fixture
def wifi(tmp_path):
    macs = dict.fromkeys(("addr1", "addr2", "addr3"), "02:00:00:00:00:01")
    frames = [RadioTap() / Dot11(type=2, SC=n << 4, **macs) / LLC() / SNAP() / p for n, p in enumerate(PACKETS)]
    return save(tmp_path / "wifi.pcap", 127, frames)


def assert_same(one, other, *but):
    one, other = (table.drop(columns=["digest", *but]).astype({"src": object, "dst": object}) for table in (one, other))
    pd.testing.assert_frame_equal(one, other)


def test_both_engines_give_the_same_table(raw):
    assert_same(read_capture(raw), read_capture(raw, engine="pyshark"))


@pytest.mark.slow
def test_both_engines_agree_on_every_public_capture(data):
    paths = [*(data / "captures").iterdir(), *(data / "formats").iterdir()]
    assert len(paths) > 20
    for path in paths:
        assert_same(read_capture(path), read_capture(path, engine="pyshark"))


@pytest.mark.slow
def test_payload_sizes_are_the_ones_that_tshark_prints(data, tshark):
    for path in (data / "captures").iterdir():
        command = [tshark, "-r", path, "-Y", "!icmp", "-T", "fields", "-e", "tcp.len", "-e", "udp.length"]
        rows = [
            line.split("\t") for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        ]
        table = read_capture(path).query("protocol in (6, 17)")
        assert table["payload_bytes"].tolist() == [int(tcp) if tcp else int(udp) - 8 for tcp, udp in rows if tcp or udp]


def test_pyshark_works_inside_a_running_event_loop(raw):
    async def cell():
        return read_capture(raw, engine="pyshark")

    assert len(asyncio.run(cell())) == len(PACKETS)


def test_another_link_type_goes_through_tshark_by_itself(raw, wifi):
    assert_same(read_capture(wifi), read_capture(raw), "frame_bytes")


def test_without_tshark_another_link_type_is_refused_by_name_and_the_rest_works(raw, wifi, monkeypatch):
    monkeypatch.setattr(wireshark, "find_program", lambda name: None)
    with pytest.raises(CaptureError, match=r"link type 127 \(802.11 with radiotap headers\) needs tshark"):
        read_capture(wifi)
    assert len(read_capture(raw)) == len(PACKETS)


@pytest.mark.parametrize("engine", ["native", "pyshark"])
def test_a_display_filter_chooses_rows_and_fields_become_columns(raw, engine):
    table = read_capture(
        raw, engine=engine, display_filter="ip.id in {1, 2}", fields=["tcp.window_size_value", "ip.src"]
    )
    assert table.index.tolist() == [0, 1, 3]  # the last quotes such a packet
    assert table["tcp.window_size_value"].fillna(-1).tolist() == [-1, 1234, -1]
    assert table["ip.src"].tolist() == ["192.0.2.1", "192.0.2.1", "192.0.2.1,192.0.2.1"]
    assert characterise_table(table).flows["payload_bytes"].tolist() == [9, 6]
    assert characterise_table(read_capture(raw, display_filter="dns")).packets == 0


def test_records_that_wireshark_numbers_but_are_no_packets_do_not_shift_a_filter(raw, tmp_path, program):
    subprocess.run([program("editcap"), "-F", "pcapng", raw, tmp_path / "ng"], check=True)
    content = (tmp_path / "ng").read_bytes()
    (tmp_path / "ng").write_bytes(content + struct.pack("=5I", 0xBAD, 20, 32473, 0, 20) + content)
    assert read_capture(tmp_path / "ng", display_filter="ip.id == 2").index.tolist() == [1, 1 + len(PACKETS)]
    assert len(read_capture(tmp_path / "ng", engine="pyshark")) == 2 * len(PACKETS)


@pytest.mark.parametrize("options", [{"engine": "pyshark"}, {"display_filter": "frame"}])
def test_wireshark_too_gives_the_whole_packets_of_a_capture_that_is_cut_off(raw, options):
    raw.write_bytes(raw.read_bytes()[:-5])
    table = read_capture(raw, **options)
    assert (len(table), len(table.attrs["warnings"])) == (len(PACKETS) - 1, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"display_filter": "udp port 5"}, "port"),
        ({"fields": ["tcp.nothing"]}, "tcp.nothing"),
        ({"fields": ["-w"]}, "not the name"),
    ],
)
def test_a_bad_filter_or_field_is_refused(raw, options, words):
    with pytest.raises(CaptureError, match=words):
        read_capture(raw, **options)


@pytest.fixture
def named(tmp_path):
    def ends(client_port, server, port, reverse=False):
        hosts, ports = ["192.168.1.20", server][:: 1 - 2 * reverse], [client_port, port][:: 1 - 2 * reverse]
        return IP(src=hosts[0], dst=hosts[1]), {"sport": ports[0], "dport": ports[1]}

    def answer(name, address):
        ip, ports = ends(40000, "192.168.1.1", 53, reverse=True)
        return ip / UDP(**ports) / DNS(qr=1, qd=DNSQR(qname=name), an=DNSRR(rrname=name, rdata=address))

    def hello(name):
        extension = struct.pack(">HHHBH", 0, len(name) + 5, len(name) + 3, 0, len(name)) + name
        body = b"\x03\x03" + bytes(33) + b"\x00\x02\x13\x01\x01\x00" + struct.pack(">H", len(extension)) + extension
        return struct.pack(">BHHI", 22, 0x301, len(body) + 4, 1 << 24 | len(body)) + body

    (game, game_ports), (web, web_ports) = ends(50000, "198.51.100.7", 27960), ends(50001, "198.51.100.8", 443)
    frames = [answer("eu.game.example", "198.51.100.7"), answer('=a"<b>.example', "192.168.1.1")]
    frames += [game / UDP(**game_ports) / (b"\xff" * 4 + b"getinfo %d" % n) for n in range(9)]
    return save(tmp_path / "named.pcap", 101, [*frames, web / TCP(**web_ports, flags="PA") / hello(b"shop.example")])


def test_protocols_and_servers_are_named_from_the_capture_also_inside_an_event_loop(named):
    async def cell():
        return characterise_capture(named, names=True)

    flows = asyncio.run(cell()).flows[["application", "server_name"]].astype(object).fillna("")
    assert flows.to_numpy().tolist() == [["QUAKE3", "eu.game.example"], ["DNS", ""], ["TLS", "shop.example"]]


@pytest.mark.parametrize("is_broken", [False, True])
def test_without_a_tshark_that_works_only_the_names_are_missing(named, monkeypatch, tmp_path, is_broken):
    (tmp_path / "tshark").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "tshark").chmod(0o755)
    monkeypatch.setattr(summaries, "find_program", lambda name: str(tmp_path / name) if is_broken else None)
    traffic = characterise_capture(named, names=True)
    assert (len(traffic.flows), traffic.flows["application"].isna().all()) == (3, True)
    assert any("tshark failed" in warning for warning in traffic.warnings) == is_broken


def test_a_tshark_that_dies_before_pyshark_looks_at_it_is_reported_in_our_words(named, monkeypatch, program):
    program("tshark")
    start = asyncio.create_subprocess_exec

    async def start_and_die(*_, **options):
        process = await start("false", **options)
        await process.wait()
        return process

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start_and_die)
    with pytest.raises(CaptureError, match="tshark gave 0 of"):
        read_capture(named, engine="pyshark")


def test_bytes_left_for_a_tshark_that_has_died_are_no_error(monkeypatch, program):
    monkeypatch.setattr(summaries, "find_program", lambda name: program("false"))
    with summaries.summariser() as summarise:
        (process,) = summarise.args
        assert process.wait() == 1
        process.stdin.write(b"x")  # as the feeding thread may, just before the block ends
    assert process.stdin.closed
