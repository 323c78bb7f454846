"""`laglab run`, as its user meets it."""

import csv
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest
from laglab.harness import open_run
from laglab.harness.lanes import Throttle, makespan_s

ECHO_SERVER = ["{python}", "-m", "laglab.experiments.echo", "serve"]
ECHO_CLIENT = ["{python}", "-m", "laglab.experiments.echo", "probe", "{server}", "--count=30", "--interval-ms=5"]
LENIENT = '[audit]\ntolerance = "10ms"\n'  # these tests are about the runner, and may share the machine


def study(
    folder, client=ECHO_CLIENT, server=ECHO_SERVER, rest='[vary]\nrtt = ["0ms", "40ms"]\n[design]\nrepeats = 2\n'
):
    serving = f"server = {json.dumps(server)}\nport = 7007\n" if server else ""
    (folder / "s.toml").write_text(
        f'{LENIENT}[workload]\nkind = "command"\nclient = {json.dumps(client)}\n{serving}{rest}'
    )
    return folder / "s.toml"


def rows_of(folder):
    with (folder / "trials.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def marked(mark):
    """The processes that inherited this mark in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(*arguments):
    mark = uuid.uuid4().hex
    command = [sys.executable, "-m", "laglab", "run", *map(str, arguments)]
    options = {
        "env": {**os.environ, "MARK": mark},
        "stderr": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "text": True,
    }
    return subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options), mark


def test_the_quickstart_shows_explore_time_rising_with_latency(laglab, tmp_path):
    output = laglab("run", "quickstart", cwd=tmp_path).stdout
    (folder,) = (tmp_path / "runs").iterdir()
    assert "95% CI" in output
    assert "bot results" in output
    assert (tmp_path / output.split("Report: ")[1].strip()).is_file()
    fit = json.loads(laglab("analyze", folder, "--outcome", "time_s", "--json").stdout)
    assert fit["ci95"][0] > 0
    facts = open_run(folder).facts
    assert facts["engine"] in ("netem", "wire")
    assert facts["environments"][0]["kernel"] == os.uname().release


def test_ping_agrees_with_the_audit_within_a_millisecond(laglab, program, tmp_path):
    # ping rounds each reply to three digits, but not its summary: take the median of several short runs.
    script = f"""for i in 1 2 3 4 5 6 7; do (sleep 0.$i; {program("ping")} -qc1 {{server}}) & done |
        awk -F/ '/^rtt/ {{print $5}}' | sort -n | awk 'NR == 4 {{print "{{\\"ping_ms\\": " $1 "}}"}}'"""
    path = study(
        tmp_path, ["sh", "-c", script], None, '[vary]\nrtt = ["0ms", "100ms", "1500ms"]\n[design]\nrepeats = 1\n'
    )
    laglab("run", path, "--out", tmp_path / "run")
    run = open_run(tmp_path / "run")
    for trial in run.trials.itertuples():
        audited_ms = sum(queue["median_ms"] for queue in run.last_attempts[trial.trial].audit)
        assert trial.ping_ms == pytest.approx(audited_ms, abs=1)
        assert trial.ping_ms == pytest.approx(trial.rtt_ms, abs=2)


def test_captures_open_in_wireshark_and_hold_the_first_and_last_packets(laglab, program, tmp_path):
    laglab("run", study(tmp_path, rest='[link]\nrtt = "300ms"\n[design]\nrepeats = 1\n'), "--out", tmp_path / "run")
    for name in ("server.pcap", "client.pcap"):
        path = tmp_path / "run" / rows_of(tmp_path / "run")[0]["folder"] / name
        done = subprocess.run([program("tshark"), "-r", path, "-T", "fields", "-e", "udp.length"], capture_output=True)
        assert done.stdout.split() == [b"20"] * 60


def test_a_study_can_record_through_wireshark(laglab, program, tmp_path):
    program("dumpcap")
    rest = '[testbed]\nrecorder = "pyshark"\n[link]\nrtt = "60ms"\n[design]\nrepeats = 1\n'
    laglab("run", study(tmp_path, rest=rest), "--out", tmp_path / "run")
    run = open_run(tmp_path / "run")
    assert [queue["received"] for queue in run.attempts[-1].audit] == [30, 30]
    assert run.trials["delivered_rtt_ms"][0] == pytest.approx(60, abs=20)


def test_a_crash_a_hang_and_silence_each_fail_only_their_own_trial(laglab, tmp_path):
    scripts = ["echo oh no >&2; exit 3", "echo waiting; exec sleep 600", "echo no json", " ".join(ECHO_CLIENT)]
    levels = json.dumps([["sh", "-c", script] for script in scripts])
    path = study(tmp_path, rest=f'timeout = "6s"\n[vary]\n"workload.client" = {levels}\n[design]\nrepeats = 1\n')
    laglab("run", path, "--out", tmp_path / "run", status=1)
    rows = sorted(rows_of(tmp_path / "run"), key=lambda row: row["condition"])
    assert [(row["status"], row["faithful"]) for row in rows] == [("failed", "false")] * 3 + [("ok", "true")]
    for row, words in zip(rows, ["status 3: oh no", "did not finish within 6 s", "no JSON object"], strict=False):
        assert words in row["reason"]
    assert (tmp_path / "run" / rows[1]["folder"] / "client.out").read_text() == "waiting\n"
    assert (tmp_path / "run" / "report.html").is_file()


def test_an_unfaithful_trial_is_kept_flagged_and_retried_a_bounded_number_of_times(laglab, tmp_path):
    path = study(
        tmp_path, ["echo", '{"score": 1, "rtt_ms": 5, "note": "x"}'], None, "[design]\nrepeats = 1\nretries = 2\n"
    )
    assert "no packet crossed" in laglab("run", path, "--out", tmp_path / "run", status=1).stderr
    (row,) = rows_of(tmp_path / "run")
    assert [row[name] for name in ("status", "faithful", "attempt", "score", "rtt_ms", "outcome_rtt_ms")] == [
        *("ok", "false", "3", "1", "0", "5")
    ]
    laglab("run", path, "--out", tmp_path / "run", "--resume", status=1)
    assert len(open_run(tmp_path / "run").attempts) == 3


@pytest.mark.parametrize("victim", ["laglab-wire", "pcap"])
def test_a_killed_engine_or_recorder_fails_the_trial_loudly(laglab, tmp_path, victim):
    # The trial's /proc shows only its own processes. The recorders are the last two to hold a capture open.
    finder = {
        "laglab-wire": "grep -l laglab-wire /proc/[0-9]*/comm",
        "pcap": "find /proc/[0-9]*/fd -lname '*.pcap' | sort -t/ -k3 -n | tail -1",
    }[victim]
    script = f"[ $$ -lt 100 ] && [ -e /proc/$$/fd/1 ] && kill -9 $({finder} | cut -d/ -f3); echo '{{\"x\": 1}}'"
    path = study(tmp_path, ["sh", "-c", script], None, '[testbed]\nengine = "wire"\n[design]\nrepeats = 1\n')
    laglab("run", path, "--out", tmp_path / "run", status=1)
    (row,) = rows_of(tmp_path / "run")
    assert row["status"] == "failed"
    assert ("wire engine died" if victim == "laglab-wire" else "recorder") in row["reason"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_run_and_resuming_runs_only_what_is_missing(laglab, tmp_path, how):
    stubborn = "trap '' INT TERM; setsid sleep 600 & "
    hold = "; if [ -e first ] && [ ! -e go ]; then touch held; sleep 600; fi; touch first"
    path, out = study(tmp_path, ["sh", "-c", stubborn + " ".join(ECHO_CLIENT) + hold]), tmp_path / "run"
    interfaces = os.listdir("/sys/class/net")
    process, mark = start(path, "--out", out)
    until((tmp_path / "held").exists)
    assert len(marked(mark)) > 5
    assert "another run is writing" in laglab("run", path, "--out", out, "--resume", status=2).stderr
    process.send_signal(how)
    errors = process.communicate(timeout=60)[1]
    until(lambda: not marked(mark), 30)
    assert os.listdir("/sys/class/net") == interfaces
    if how != signal.SIGKILL:
        assert "Traceback" not in errors
        assert "--resume" in errors
        assert rows_of(out)[-1]["status"] == "pending"
    finished = open_run(out).attempts
    (tmp_path / "go").touch()
    laglab("run", path, "--out", out, "--resume")
    attempts = open_run(out).attempts
    assert attempts[0] == finished[0]
    assert [attempt.trial for attempt in attempts if attempt.faithful] == [1, 2, 3, 4]


def test_a_run_folder_is_never_overwritten_or_resumed_with_another_study(laglab, tmp_path):
    rest = '[link]\nrtt = "{}"\n[design]\nrepeats = 1\n'
    path, out = study(tmp_path, rest=rest.format("20ms")), tmp_path / "run"
    laglab("run", path, "--out", out)
    stored = (out / "results.sqlite").read_bytes()
    assert "--resume" in laglab("run", path, "--out", out, status=2).stderr
    assert "holds no run" in laglab("run", path, "--out", tmp_path, "--resume", status=2).stderr
    study(tmp_path, rest=rest.format("30ms"))
    assert "has changed" in laglab("run", path, "--out", out, "--resume", status=2).stderr
    assert (out / "results.sqlite").read_bytes() == stored
    study(tmp_path, rest="# the same, spelled otherwise\n" + rest.format("0.02 s"))
    laglab("run", path, "--out", out, "--resume")
    with closing(sqlite3.connect(out / "results.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "format 99" in laglab("report", out, status=2).stderr


def test_a_missing_program_stops_the_run_before_anything_is_made(laglab, tmp_path):
    done = laglab("run", study(tmp_path, ["no-such-program"]), "--out", tmp_path / "run", status=2)
    assert "no-such-program" in done.stderr
    assert not (tmp_path / "run").exists()


def test_two_runs_at_once_do_not_meet(tmp_path):
    runs = []
    for rtt in (20, 200):
        (folder := tmp_path / str(rtt)).mkdir()
        path = study(folder, rest=f'[link]\nrtt = "{rtt}ms"\n[design]\nrepeats = 4\n')
        runs.append((rtt, folder / "run", start(path, "--out", folder / "run", "--lanes", 2)[0]))
    for rtt, out, process in runs:
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0, errors
        assert [float(row["median_rtt_ms"]) for row in rows_of(out)] == pytest.approx([rtt] * 4, abs=10)
        assert {row["lane"] for row in rows_of(out)} == {"1", "2"}


def test_forbidden_user_namespaces_get_a_way_out(program, tmp_path):
    inner = f"{program('setpriv')} --bounding-set=-all --inh-caps=-all {sys.executable} -m laglab run quickstart"
    script = f"echo 0 > /proc/sys/user/max_user_namespaces; exec {inner}"
    done = subprocess.run([program("unshare"), "-Ur", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "sysctl -w user.max_user_namespaces=" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_background_packets_cost_94_ms_each_behind_128_kbit(laglab, tmp_path):
    client = [*ECHO_CLIENT, "--count=300", "--interval-ms=10"]
    rest = '[link.up]\nrate = "128kbit/s"\n[background]\nprotocol = "udp"\nrate = "32kbit/s"\n[design]\nrepeats = 1\n'
    laglab("run", study(tmp_path, client, rest=rest), "--out", tmp_path / "run")
    run = open_run(tmp_path / "run")
    rtts = json.loads((run.folder / run.attempts[-1].folder / "client.out").read_text())["rtts_ms"]
    assert 75 < sorted(rtts)[-4] - min(rtts) < 105


def test_a_study_can_ask_for_its_round_trip_to_be_the_total(laglab, tmp_path):
    rest = '[testbed]\nrtt_includes_base = true\n[link]\nrtt = "{}"\n[design]\nrepeats = 1\n'
    assert (
        "own round trip"
        in laglab("run", study(tmp_path, rest=rest.format(0)), "--out", tmp_path / "a", status=2).stderr
    )
    laglab("run", study(tmp_path, rest=rest.format("50ms")), "--out", tmp_path / "a")
    run = open_run(tmp_path / "a")
    assert run.facts["base_rtt_ms"] > 0
    assert run.audit["requested_ms"].iloc[-2:].sum() == pytest.approx(50 - run.facts["base_rtt_ms"], abs=1e-5)


def test_calibration_passes_a_wide_tolerance_and_fails_an_impossible_one(laglab):
    result = json.loads(laglab("link", "calibrate", "--rtt", "30ms", "--tolerance", "20ms", "--json").stdout)
    assert 0 < result["base_rtt_ms"] < 5
    assert result["levels"][0]["measured_ms"] == pytest.approx(30, abs=3)
    assert "OUTSIDE" in laglab("link", "calibrate", "--rtt", "30ms", "--tolerance", "1ns", status=1).stdout


def test_hosts_have_no_route_out_and_no_offloads(laglab_link, program):
    link = laglab_link(clients=2)
    for host in (link.server, link.router, *link.clients):
        assert "default" not in host.run([program("ip"), "route", "show", "table", "all"]).stdout
    features = link.client.run([program("ethtool"), "-k", "eth0"]).stdout
    assert "segmentation-offload: on" not in features
    assert "tx-checksumming: off" in features


def test_lanes_drop_when_trials_keep_failing_their_audit_but_not_for_old_news():
    throttle = Throttle(30, adapts=True)
    assert [throttle.observe(True, 30) for _ in range(5)] == [False, True, False, False, False]
    assert throttle.lanes == 20
    fixed = Throttle(30, adapts=False)
    assert not any(fixed.observe(True, 30) for _ in range(5))


def test_time_left_follows_lanes_and_spacing():
    assert (makespan_s([10, 10, 10], 1), makespan_s([10, 10, 10], 2), makespan_s([10, 10, 10], 1, 60)) == (30, 20, 130)
