"""Round trips on the command line, in a run's report, and as a gate."""

import json
from pathlib import Path

import numpy as np
import pytest
from runs import in_process

from laglab.analysis import Estimate
from laglab.errors import InputError
from laglab.experiments import load_study
from laglab.experiments.study.expectations import slope_rtts_ms
from laglab.harness import analyze, judge_run, open_run, report_figures, report_tables, run_study
from laglab.harness.results.page import Notice
from laglab.harness.results.rounds.run import TimeSlope, beside_slope, count_trials, rounds_sections
from laglab.harness.results.run.page import run_findings

ROUNDS = Path(__file__).parents[2] / "captures/rounds"
PROGRAMS = str(ROUNDS / "known_programs.py")


def study(folder, program, link='[link]\nrtt = "60ms"', workload=""):
    path = folder / f"{program}.toml"
    path.write_text(f"""
        [workload]
        kind = "command"
        server = {json.dumps(["{python}", "-S", PROGRAMS, "serve", ""])}
        port = 7000
        client = {json.dumps(["{python}", "-S", PROGRAMS, program, "{server}"])}
        outcomes.trips = {{ round_trips = true }}
        {workload}
        [design]
        repeats = 1
        retries = 0
        {link}
        [[expect]]
        outcome = "trips"
        max = 3
    """)
    return path


def test_the_command_prints_folded_rounds_and_writes_a_waterfall(tmp_path):
    capture = ROUNDS / "recorded/redis.pcap.gz"
    printed = in_process("capture", "rounds", capture, "--no-names", "--out", tmp_path).stdout
    assert "12 round trips" in printed
    assert "2 to 12" in printed
    assert (tmp_path / "figures/waterfall.png").is_file()
    assert len((tmp_path / "tables/rounds.csv").read_text().splitlines()) == 13
    found = json.loads(in_process("capture", "rounds", capture, "--no-names", "--json").stdout)
    assert (found["round_trips"], found["rounds"][0]["kind"], found["client"]) == (12, "tcp_handshake", ["10.77.1.3"])


def test_the_command_prints_pacing_and_writes_its_table(tmp_path):
    capture = ROUNDS / "recorded/transfers-bbr-120ms.pcap.gz"
    printed = in_process("capture", "rounds", capture, "--client=10.77.1.7", "--no-names", "--out", tmp_path).stdout
    assert "10 round trips" in printed and "+3.8" in printed
    assert len((tmp_path / "tables/spacings.csv").read_text().splitlines()) == 9


def test_the_command_points_out_a_stall():
    assert "TCP_NODELAY" in in_process("capture", "rounds", ROUNDS / "recorded/git-ssh.pcap.gz", "--no-names").stdout


@pytest.mark.parametrize("client", ["10.9.9.9", "laptop"])
def test_a_client_that_is_not_in_the_capture_is_refused(client):
    assert (
        client in in_process("capture", "rounds", ROUNDS / "recorded/quic.pcap.gz", "--client", client, status=2).stderr
    )


@pytest.mark.parametrize(
    ("counts", "slope", "disagrees"),
    [
        ([3], (3.6, 3.4, 3.8), False),
        ([5], (6.06, 5.83, 6.28), True),
        ([6.09, 6.1], (6.06, 5.83, 6.28), False),
        ([3], (5, 4.5, 5.5), True),
        ([61], (1, 0.9, 1.1), True),
        ([3], (9, 0, 18), False),
    ],
)
def test_a_count_and_a_slope_disagree_only_beyond_the_interval(counts, slope, disagrees):
    assert isinstance(beside_slope(counts, TimeSlope("time", Estimate(*slope))), Notice) == disagrees


@pytest.mark.slow
def test_one_trial_is_a_verdict_and_a_baseline_without_captures_says_what_changed(tmp_path):
    before, after = study(tmp_path, "greeted"), study(tmp_path, "reconnects")
    run_study(before, tmp_path / "old")
    run_study(after, tmp_path / "new")
    assert judge_run(before, tmp_path / "old").verdict == "passed"
    for capture in (tmp_path / "old").rglob("*.pcap"):
        capture.unlink()
    bound, change = judge_run(after, tmp_path / "new", baseline=tmp_path / "old").judgements
    assert [(each.verdict, each.in_doubt, each.estimate.value) for each in (bound, change)] == [
        ("missed", False, 6),
        ("missed", False, 3),
    ]
    assert change.limit == 0  # and not a tenth, which a count of 12 could hide a round trip in
    assert "up from 3" in change.found
    assert "TCP handshakes take three" in change.found


@pytest.mark.slow
def test_each_player_is_counted_without_the_background_and_the_report_has_a_waterfall(tmp_path):
    link = '[background]\nprotocol = "udp"\nrate = "1Mbit/s"\n[vary]\nrtt = ["20ms", "120ms"]'
    run_study(study(tmp_path, "in_turn", link, "clients = 2"), tmp_path / "run")
    run = open_run(tmp_path / "run")
    assert run.players["trips"].tolist() == [7] * 4
    assert report_tables(run)["round-trips"]["round trips"].tolist() == [7, 7]
    assert "waterfall" in report_figures(run)


@pytest.mark.slow
def test_among_named_hosts_the_count_is_from_the_clients_own_point_of_view(tmp_path):
    (tmp_path / "hosts.toml").write_text(f"""
        link.rtt = "60ms"
        design.repeats = 1
        [workload]
        kind = "command"
        outcomes.trips = {{ round_trips = true }}
        hosts.db = {{ serve = {json.dumps(["{python}", "-S", PROGRAMS, "serve", ""])}, port = 7000 }}
        hosts.app.run = {json.dumps(["{python}", "-S", PROGRAMS, "in_turn", "{db}"])}
    """)
    run_study(tmp_path / "hosts.toml", tmp_path / "run")
    (trial,) = count_trials(open_run(tmp_path / "run"))
    assert trial.path.round_trips == 7
    assert all(each.end_ms - each.start_ms > 59 for each in trial.path.rounds)


RELAY = """
import socket, sys
listener = socket.create_server(("", 7000))
while True:
    caller, _ = listener.accept()
    while caller.recv(99):
        if sys.argv[1:]:
            with socket.create_connection((sys.argv[1], 7000)) as onward:
                onward.sendall(b"?")
                onward.recv(99)
        caller.sendall(b"!")
"""
CALLER = "import socket; tcp = socket.create_connection(('primary', 7000)); tcp.sendall(b'?'); tcp.recv(99)"


def replicated_study(varied):
    """A client asks a primary, which asks its replica before it answers."""
    hosts = {
        "primary": {"serve": ["{python}", "-S", "-c", RELAY, "replica"], "port": 7000},
        "replica": {"serve": ["{python}", "-S", "-c", RELAY], "port": 7000},
        "app": {"run": ["{python}", "-S", "-c", CALLER]},
    }
    given = {
        "workload": {"kind": "command", "hosts": hosts, "outcomes": {"time_s": {"time": True}}},
        "path": {"far": {"between": ["primary", "replica"]}},
        "link": {"rtt": "10ms"},
        "design": {"repeats": 2},
        "audit": {"tolerance": "50ms", "cpu_wait": "100%"},
    }
    return given | varied


def replicated_run(folder, varied):
    run_study(replicated_study(varied), folder / "run")
    return open_run(folder / "run")


@pytest.mark.slow
def test_the_one_path_that_is_varied_is_the_latency_axis(tmp_path):
    run = replicated_run(tmp_path, {"vary": {"path.far.rtt": ["20ms", "120ms"]}})
    paths = report_tables(run)["paths"]
    assert set(paths.loc[paths["on the latency axis"], "link"]) == {"primary<->replica"}
    findings = run_findings(run)
    (opening,) = findings.opening
    assert "path_far_rtt_ms" in opening and "[link]" not in opening
    (section,) = rounds_sections(run, findings.conclusions.analysis, findings.rounds)
    assert "app" in section.parts[0] and "120ms" in section.parts[0] and "10 ms" not in section.parts[0]
    (effect,) = analyze(run.folder, delivered=True)
    assert (effect.n, effect.sample.axis.label) == (4, "latency on primary<->replica as delivered")
    assert effect.sample.x == pytest.approx(run.trials["path_far_rtt_ms"].to_numpy(), abs=50)
    assert np.ptp(effect.sample.x) > 50


@pytest.mark.slow
def test_a_slope_is_bounded_for_each_100_ms_of_round_trip_on_the_one_path_that_is_varied(tmp_path):
    expect = [{"outcome": "time_s", "max_slope": limit} for limit in (0.15, 0.3)]
    varied = {"vary": {"path.far.delay": ["10ms", "310ms"]}, "expect": expect}
    run = replicated_run(tmp_path, varied)
    judgements = judge_run(replicated_study(varied), run.folder).judgements
    assert [each.verdict for each in judgements] == ["missed", "met"]  # a handshake and a request cross it


def test_a_slope_is_refused_where_two_paths_vary_apart_unless_one_is_fixed():
    paths = {"far": {"between": ["primary", "replica"]}, "near": {"between": ["app", "replica"]}}
    varied = {"path": paths, "vary": {"path.far.rtt": ["20ms", "120ms"], "path.near.rtt": ["20ms", "50ms"]}}
    expectation = {"outcome": "time_s", "max_slope": 1}
    with pytest.raises(InputError, match="where"):
        load_study(replicated_study(varied | {"expect": [expectation]}))
    study = load_study(replicated_study(varied | {"expect": [expectation | {"where": {"path.near.rtt": "20ms"}}]}))
    assert slope_rtts_ms([study.conditions[place] for place in study.expectations[0].conditions]) == [20, 120]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own_rtt", "is_compared"),
    [({}, False), ({"rtt": "30ms"}, True), ({"rtt": "30ms", "between": ["app", "primary"]}, False)],
)
def test_a_count_is_compared_only_with_a_slope_against_the_same_paths(tmp_path, own_rtt, is_compared):
    far = {"between": ["primary", "replica"]} | own_rtt
    run = replicated_run(tmp_path, {"vary": {"rtt": ["20ms", "80ms"]}, "path": {"far": far}})
    findings = run_findings(run)
    (section,) = rounds_sections(run, findings.conclusions.analysis, findings.rounds)
    assert any("slope" in str(part) for part in section.parts) == is_compared


@pytest.mark.slow
def test_with_no_delay_a_trial_gives_no_count(tmp_path):
    (attempt,) = run_study(study(tmp_path, "in_turn", link=""), tmp_path / "run").attempts
    assert (attempt.outcomes, "cannot be counted" in attempt.reason) == ({}, True)


def peers_study(**outcomes):
    serve, run = ["{python}", "-S", "-c", RELAY], ["{python}", "-S", "-c", CALLER]
    hosts = {"app": {"serve": serve, "port": 7000, "run": run}, "primary": {"serve": serve, "port": 7000}}
    return {
        "workload": {"kind": "command", "hosts": hosts, "outcomes": outcomes},
        "link": {"rtt": "20ms"},
        "design": {"repeats": 1},
        "audit": {"tolerance": "50ms", "cpu_wait": "100%"},
    }


@pytest.mark.parametrize(
    ("source", "said"),
    [({"round_trips": True}, "both `serve` and `run`"), ({"json": "n", "from": "app-serve"}, "app-serve.out")],
)
def test_an_outcome_that_a_peer_cannot_give_is_refused_before_any_trial(tmp_path, source, said):
    with pytest.raises(InputError, match=said):
        run_study(peers_study(n=source), tmp_path / "run")


@pytest.mark.slow
def test_a_report_counts_no_round_trips_where_a_host_both_serves_and_runs(tmp_path):
    run = run_study(peers_study(time_s={"time": True}), tmp_path / "run")
    assert (run.last_attempts[1].status, count_trials(run)) == ("ok", [])
