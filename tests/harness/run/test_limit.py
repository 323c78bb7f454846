"""The search for a limit, on commands whose limit is known."""

import itertools
import math
import random

import pytest

from laglab.errors import InputError, RunError
from laglab.harness.results.limit import limit_json
from laglab.harness.run.sweep.limit import SCALES, LimitRun, LimitSearch
from laglab.harness.run.sweep.searching import search_for_limit


def searched(scale, fails, search=None, tries=1):
    search = search or LimitSearch(scale, [LimitRun(scale.easiest)])
    for _ in range(40):
        level = search.next_level(tries)
        if level is None:
            return search
        search = search.after(LimitRun(level, "failed" if fails(level) else ""))
    raise AssertionError("the search did not end")


@pytest.mark.parametrize(("key", "least", "most"), [("rtt", 1.5, 4900), ("loss", 0.2, 49), ("rate", 26, 95_000)])
def test_a_steady_limit_is_found_within_five_percent_in_few_runs(key, least, most):
    scale, draws = SCALES[key], random.Random(1)
    counts = []
    for _ in range(200):
        limit = least * (most / least) ** draws.random()
        search = searched(scale, lambda level, limit=limit: scale.severity(level) > scale.severity(limit))
        passing, failing = search.ends_to_confirm()
        in_order = [scale.severity(each) for each in (passing, search.passed, limit, search.failed, failing)]
        assert in_order == sorted(in_order)
        assert max(passing, failing) <= 1.05 * min(passing, failing)
        assert search.limit == pytest.approx(limit, rel=0.016)
        assert search.is_steady
        counts.append(len(search.runs))
    assert sorted(counts)[100] <= 10
    assert max(counts) <= 14


def test_nothing_failing_gives_no_limit_and_the_hardest_level():
    search = searched(SCALES["rtt"].between(["700ms"]), lambda level: False)
    assert [run.level for run in search.runs] == [0, 320, 700]
    found = limit_json(search)
    assert (found["limit_ms"], found["search"]["passed"], found["search"]["failed"]) == (None, 700, None)


def test_a_command_that_fails_under_any_delay_ends_the_search():
    search = searched(SCALES["rtt"], lambda level: level > 0)
    assert search.passed == 0
    assert 0 < search.limit <= 1


def test_a_failure_by_chance_is_outvoted_and_reported_as_a_chance():
    scale = SCALES["rtt"]
    misled = searched(scale, lambda level: level >= 320)
    confirming = [LimitRun(level, is_kept=True) for level in misled.ends_to_confirm() * 2]
    search = searched(scale, lambda level: level > 1000, misled.after(*confirming), tries=3)
    assert search.limit == pytest.approx(1000, rel=0.02)
    assert not search.is_steady
    assert search.passed < 320 < 1000 < search.failed
    assert [(each["runs"], each["failures"]) for each in limit_json(search)["search"]["chances"]] == [(2, 0), (2, 0)]


def whole_search(key, limit, noise, draws, repeats=None):
    """Each run has a limit of its own, which is log-normal about `limit`."""
    scale, kept = SCALES[key], []

    def run(level, *, is_kept=False):
        fails = scale.severity(level) > scale.severity(limit * math.exp(draws.gauss(0, noise)))
        return LimitRun(level, "failed" if fails else "", is_kept)

    def run_trials(levels, repeats):
        for level in levels:
            done = sum(each.level == level for each in kept)
            kept.extend(run(level, is_kept=True) for _ in range(repeats - done))
        return list(kept)

    return search_for_limit(scale, lambda _, level: run(level), run_trials, repeats=repeats, loses_packets=False)


@pytest.mark.parametrize("runs_served", [0, 1, 4, 7, 9])
def test_a_server_that_breaks_during_the_search_gives_no_limit(runs_served):
    count = itertools.count()

    def run(level, *, is_kept=False):
        fails = next(count) >= runs_served or level > 400
        return LimitRun(level, "status 8" if fails else "", is_kept)

    def run_trials(levels, repeats):
        return [run(level, is_kept=True) for _ in range(repeats) for level in reversed(levels)]

    with pytest.raises(RunError, match="even at rtt 0ms"):
        search_for_limit(SCALES["rtt"], lambda _, level: run(level), run_trials, repeats=None, loses_packets=False)


def holds(search, limit):
    easier, harder = search.interval
    severity = search.scale.severity
    is_too_hard = easier is not None and severity(easier) > severity(limit)
    is_too_easy = harder is not None and severity(harder) < severity(limit)
    return not is_too_hard and not is_too_easy


@pytest.mark.parametrize(("key", "noise"), [("rtt", 0.03), ("rate", 0.1)])
def test_the_interval_holds_the_limit_even_where_the_runs_agreed_by_luck(key, noise):
    draws = random.Random(1)
    limits = [100 * 15 ** draws.random() for _ in range(300)]
    searches = [(whole_search(key, limit, noise, draws), limit) for limit in limits]
    lucky = [(search, limit) for search, limit in searches if search.is_steady]
    missed = [limit for search, limit in lucky if (search.passed - limit) * (search.failed - limit) > 0]
    assert len(missed) >= 10  # by the last pass and the first failure
    assert sum(not holds(*each) for each in lucky) <= 2
    assert sum(holds(*each) for each in searches) >= 0.95 * len(searches)


def test_five_repeats_bound_a_steady_limit_within_five_percent():
    twice, five_times = (whole_search("rtt", 400, 0, random.Random(1), repeats) for repeats in (None, 5))
    assert limit_json(twice)["search"]["interval"] == [359, 800]
    assert "359ms and 800ms" in limit_json(twice)["search"]["sentences"][-1]
    easier, harder = five_times.interval
    assert easier < 400 < harder <= 1.05 * easier


@pytest.mark.parametrize("ends", [["0ms"], ["5ms", "5ms"], ["1ms", "2ms", "3ms"], ["100"]])
def test_a_range_needs_two_different_ends_with_units(ends):
    with pytest.raises(InputError, match="--rtt"):
        SCALES["rtt"].between(ends)
