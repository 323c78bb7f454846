"""Pacing in recorded transfers.

`recorded/transfers-*` have each of `transfers.TRANSFERS` as one client, in order, less the largest. Their names give
the congestion control, the link's rate if it had one, and the round trip.
"""

import runpy
from functools import cache
from pathlib import Path

import pytest

from laglab.captures.rounds.counting import read_with_heads, rounds_of_table
from laglab.captures.rounds.spacing import with_pacing_from_levels
from laglab.harness.results.page import pictures_in
from laglab.harness.results.rounds.page import capture_parts, round_lines

HERE = Path(__file__).parent
ALL = list(runpy.run_path(str(HERE / "transfers.py"))["TRANSFERS"])
TRANSFERS = [name for name in ALL if name != "down-1MB"]
BULK = [name for name in TRANSFERS if "timer" not in name]


@cache
def recorded(link, rtt_ms):
    return read_with_heads(HERE / f"recorded/transfers-{link}-{rtt_ms}ms.pcap.gz")


def address(transfer):
    return f"10.77.1.{ALL.index(transfer) + 2}"


@cache
def alone(link, transfer, rtt_ms=120):
    return rounds_of_table(recorded(link, rtt_ms), [address(transfer)])


def among_levels(link, transfer):
    return with_pacing_from_levels(alone(link, transfer), [alone(link, transfer, 60), alone(link, transfer)])


def duration_ms(link, transfer, rtt_ms):
    table = recorded(link, rtt_ms)
    own = table.loc[(table["src"] == address(transfer)) | (table["dst"] == address(transfer))]
    return (own.loc[own["payload_bytes"] > 0, "time_ns"].max() - own["time_ns"].min()) / 1e6


@pytest.mark.parametrize("link", ["bbr", "cubic"])
@pytest.mark.parametrize("transfer", BULK)
def test_the_count_and_the_pacing_add_up_to_the_time_of_a_transfer(link, transfer):
    path = among_levels(link, transfer)
    took = duration_ms(link, transfer, 120) / 120  # in round trips, since these programs compute nothing
    assert path.round_trips + path.paced_round_trips == pytest.approx(took, rel=0.02)


@pytest.mark.parametrize(
    ("transfer", "paced"), [("down-30kB", 0.3), ("down-100kB", 1.1), ("eight-30kB", 3.8), ("eight-up-30kB", 3.8)]
)
def test_one_capture_shows_pacing_where_data_waited_for_the_window(transfer, paced):
    assert alone("bbr", transfer).paced_round_trips == pytest.approx(paced, abs=0.05)


def test_short_replies_need_a_second_level():
    path = alone("bbr", "eight-8kB")
    assert path.spacings and not with_pacing_from_levels(path, [path]).paced
    assert among_levels("bbr", "eight-8kB").paced_round_trips == pytest.approx(0.7, abs=0.05)
    assert "sweep" in capture_parts(path)[-1]


@pytest.mark.parametrize("link", ["cubic", "bbr-2Mbit"])
def test_a_timer_and_a_slow_link_are_not_pacing(link):
    paths = [among_levels(link, transfer) for transfer in TRANSFERS]
    assert max(sum(each.round_trips for each in path.spacings) for path in paths) > 2
    assert [path.paced_round_trips for path in paths] == [0] * len(paths)


def test_a_timer_is_not_pacing_even_where_the_sender_could_pace():
    assert among_levels("bbr", "eight-timers").paced_round_trips == 0


def test_full_packets_that_keep_to_a_timer_wait_for_no_window():
    assert [each.kind for each in alone("cubic", "timer-segments", 60).rounds[2:]] == ["slow_start"]


def test_pacing_is_a_part_of_the_list_the_waterfall_and_the_json():
    path = alone("bbr", "down-100kB")
    assert round_lines(path)[-1].split()[:2] == ["+1.1", "paced"]
    (picture,) = pictures_in(capture_parts(path))
    assert "paced" in picture.figure.legends[0].get_texts()[-1].get_text()
    found = path.as_json()
    assert (found["round_trips"], round(found["paced_round_trips"], 1)) == (4, 1.1)
    assert [(each["after_round"], each["is_paced"]) for each in found["spacings"]] == [(4, True)]
