"""The delivered delay of several links."""

from types import SimpleNamespace

import pytest

from laglab.harness.store.delivered import mean_rtt_ms


def link(name, rtt_ms):
    return SimpleNamespace(name=name, rtt_ms=rtt_ms)


def queue(rule, direction, mean_ms):
    return SimpleNamespace(rule=rule, direction=direction, mean_ms=mean_ms, is_unmeasured=False)


def test_a_path_that_carried_nothing_does_not_move_the_delivered_round_trip_away_from_the_requested_one():
    links = [link("near", 20), link("far", 100), link("idle", 300)]
    queues = [
        queue("near", "up", 5.5),
        queue("near", "down", 15.5),
        queue("far", "up", 50.5),
        queue("far", "down", 50.5),
    ]
    assert mean_rtt_ms(queues, links) == pytest.approx(140 + 1)


def test_where_no_path_carried_packets_nothing_was_delivered():
    assert mean_rtt_ms([], [link("idle", 300)]) is None
