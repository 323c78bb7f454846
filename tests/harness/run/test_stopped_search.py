"""A search for a limit whose runs stop being faithful."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from laglab.errors import RunError
from laglab.experiments.workloads.protocol import FAILURE_KEY
from laglab.harness import sweep
from laglab.harness.store.database import Attempt


def stop_trusting(monkeypatch, trusted_runs, packets):
    levels = []

    def attempt(study):
        levels.append(study.conditions[0].rtt_ms)
        story = {FAILURE_KEY: "client exited with status 1"} if levels[-1] > 500 else {}
        audit = [SimpleNamespace(sent=packets)]
        return Attempt(1, 1, "ok", len(levels) <= trusted_runs, "it was late", "", "", 1, story=story, audit=audit)

    rehearsal = SimpleNamespace(attempt=attempt, warm_up=lambda *_, **__: None)
    monkeypatch.setattr("laglab.harness.run.sweep.running.open_rehearsal", lambda _: nullcontext(rehearsal))


@pytest.mark.parametrize(("trusted_runs", "bracket"), [(0, "0ms,5000ms"), (1, "320ms,5000ms"), (2, "320ms,800ms")])
def test_it_gives_the_bracket_so_far_and_the_cure(tmp_path, monkeypatch, trusted_runs, bracket):
    stop_trusting(monkeypatch, trusted_runs, packets=10)
    with pytest.raises(RunError, match=rf"(?s)it was late.*--rtt {bracket} .*--cpu-wait 100%.*--tolerance"):
        sweep(["true"], out=tmp_path / "run", find_limit=True)


def test_where_packets_stop_crossing_it_asks_after_the_server_and_not_the_machine(tmp_path, monkeypatch):
    stop_trusting(monkeypatch, 1, packets=0)
    with pytest.raises(RunError, match="server still running") as stopped:
        sweep(["true"], out=tmp_path / "run", find_limit=True)
    assert "--cpu-wait" not in str(stopped.value)
