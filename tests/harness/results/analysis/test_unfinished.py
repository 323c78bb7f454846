"""Runs in which trials failed or timed out."""

import sqlite3
from dataclasses import astuple

import pytest
from report.generated_runs import FAILED

from laglab.analysis.tables import write_csv
from laglab.experiments.workloads.protocol import Outcome
from laglab.harness import analyze
from laglab.harness.results.gate.bounds import _judged
from laglab.harness.results.gate.judgement import Judgement, OutcomeTrials
from laglab.harness.store.migrations.format_3 import _fill_timeouts
from laglab.harness.store.results import open_run

TIMED_OUT = {**FAILED, "reason": "client did not finish within 16 s"}


def timing_out(trial, random):
    time_s = 10 + trial.rtt_ms / 50 + random.normal(0, 1.5)
    if time_s > 16:
        return {**TIMED_OUT, "story": {"timeout_s": 16}}
    return {"outcomes": {"time_s": time_s, "total_ms": 1000 * time_s, "reply_ms": trial.rtt_ms + random.normal()}}


def slope_verdict(folder, limit):
    blank = Judgement(1, "time_s", "max_slope", "", "", verdict="not judged")
    return _judged(blank, limit, OutcomeTrials(open_run(folder), "time_s"), is_slope=True, is_count=False).verdict


def test_timeouts_censor_the_trials_time_and_no_other_outcome(make_run):
    folder = make_run(timing_out, repeats=15)
    time, total, reply = analyze(folder, margin={"time_s": 3, "reply_ms": 200})
    assert (time.model, time.n, total.design.choice.limit, reply.model) == ("censored", 60, 16000, "line")
    assert time.line.high < 2 and time.estimate.low < 2 < time.estimate.high
    assert [level.finished for level in time.levels] == [level.finished for level in reply.levels]
    assert time.verdict == reply.verdict == "not enough data"
    assert slope_verdict(folder, 1.7) == "missed"


def bare_table(folder, without=()):
    """The run's trials.csv, away from its folder."""
    path = folder.parent / "trials.csv"
    write_csv(open_run(folder).trials.drop(columns=list(without)), path)
    return path


def assert_same_answer(folder, outcome):
    ours, bare = (analyze(source, outcome=outcome, margin=9)[0] for source in (folder, bare_table(folder)))
    assert (bare.model, bare.n, bare.verdict) == ("censored", ours.n, ours.verdict)
    assert astuple(bare.estimate) == pytest.approx(astuple(ours.estimate))


def test_a_bare_table_censors_timeouts_as_its_run_does(make_run):
    assert_same_answer(make_run(timing_out, repeats=15), "time_s")


def test_a_bare_table_censors_at_an_outcomes_stated_limit_as_its_run_does(make_run):
    def play(trial, random):
        return {"outcomes": {"time_s": 16 if trial.trial == 1 else 10 + trial.rtt_ms / 200 + random.normal()}}

    assert_same_answer(make_run(play, outcomes={"time_s": Outcome("Time", "s", limit=16)}), "time_s")


@pytest.mark.parametrize(
    ("outcome", "story", "without", "verdict"),
    [
        ("time_s", {}, [], "negligible"),
        ("time_s", {}, ["timed_out_after_s"], "not enough data"),
        ("took", {}, [], "negligible"),
        ("took", {"timeout_s": 16}, [], "not enough data"),
    ],
)
def test_a_table_that_may_hide_censored_times_calls_nothing_negligible(make_run, outcome, story, without, verdict):
    def play(trial, random):
        if trial.block == 1:
            return {**FAILED, "story": story}
        return {"outcomes": {outcome: 10 + random.normal()}}

    table = bare_table(make_run(play, repeats=15), without)
    assert analyze(table, outcome=outcome, margin=3)[0].verdict == verdict


def test_the_timeouts_of_an_older_run_are_read_from_their_reasons(make_run):
    folder = make_run(lambda trial, random: {**timing_out(trial, random), "story": {}})
    assert analyze(folder)[0].model == "line"
    with sqlite3.connect(folder / "results.sqlite") as db:
        _fill_timeouts(db)
    db.close()
    assert analyze(folder)[0].design.choice.limit == 16


def test_a_gate_does_not_pass_a_slope_that_is_only_a_bound(make_run):
    def giving_up(trial, random):
        time_s = 10 + trial.rtt_ms / 50 + random.normal(0, 1.5)
        return {"outcomes": {"time_s": min(time_s, random.uniform(15, 15.02))}}

    assert slope_verdict(make_run(giving_up, repeats=15), 1.7) == "not judged"


@pytest.mark.parametrize("delivered", [False, True])
def test_failed_trials_count_against_their_players_levels(make_run, delivered):
    def play(trial, random):
        return FAILED if trial.player_rtt_ms[1] == 300 else {"players": [{"score": random.normal()}] * 2}

    folder = make_run(play, rtts=[(0, 0), (0, 100), (0, 300)], factors=[lambda rtt: {"player2_rtt_ms": rtt[1]}])
    effect = analyze(folder, delivered=delivered)["score"]
    assert effect.all_failed_from == effect.opponent.all_failed_from == 300
    assert (effect.levels[-1].started, effect.levels[-1].finished) == (4, 0)
