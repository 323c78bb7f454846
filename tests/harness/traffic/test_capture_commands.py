import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from laglab.captures import characterise_capture
from laglab.captures.pcap import write_pcap
from laglab.harness.report.traffic import survey_sections, trial_section, write_survey
from laglab.harness.traffic import export
from laglab.harness.traffic.survey import survey_captures


def test_stats_prints_each_flow_as_json_and_as_text(laglab, games):
    result = json.loads(laglab("capture", "stats", games / "a1.pcap", "--json", "--probes").stdout)
    expected = {"protocol": "udp", "src": "192.0.2.1", "sport": 27960, "dst": "192.0.2.2", "dport": 50000}
    expected |= {"packets": 200, "payload_bytes": 20_000, "payload_sizes": {"100": 200}, "tick_ms": 50}
    assert {key: result["flows"][1][key] for key in expected} == expected
    assert result["packets"] == sum(flow["packets"] for flow in result["flows"]) == result["probes"]["play"]["packets"]
    assert re.search(
        r"down +udp +192.0.2.1:27960 +192.0.2.2:50000 +200 +20,000",
        laglab("capture", "stats", games / "a1.pcap").stdout,
    )


def test_a_labelled_folder_gives_a_report_figures_and_tables_in_which_text_stays_text(laglab, games, tmp_path):
    (games / "a1.pcap").rename(games / "<b>$x^$.pcap")
    (games / "labels.csv").write_text("file,map\n<b>$x^$.pcap,=1+1\nb1.pcap,<script>\x1b[2J\n")
    formats = ["--figure-format", "svg", "--figure-format", "pdf", "--table-format", "csv", "--table-format", "parquet"]
    done = laglab("capture", "stats", "--manifest", games / "labels.csv", "--out", out := tmp_path / "out", *formats)
    page = (out / "report.html").read_text()
    assert ("\x1b" in done.stdout, "<script>" in page, "<b>$" in page, page.count("<img")) == (False, False, False, 7)
    assert (out / "figures/size-cdf.pdf").read_bytes().startswith(b"%PDF")
    assert len(list((out / "figures").glob("*.svg"))) == 7
    assert pd.read_csv(out / "tables/summary.csv")["map"][0] == "'=1+1"
    assert pd.read_parquet(out / "tables/flows.parquet")["packets"].tolist()[1::2] == [200, 200]


def test_several_captures_are_overlaid_and_listed_in_json(games):
    survey = survey_captures([games])
    figure = survey_sections(survey, 10)[1].parts[0].figure
    assert [line.get_xdata()[-1] for line in figure.axes[0].lines] == [100, 104, 111, 150, 171, 160]
    assert [text.get_text() for text in figure.legends[0].texts][:2] == ["a1.pcap", "a2.pcap"]
    result = json.loads(b"".join(export.survey_json(survey, 1)))
    assert (len(result["captures"]), len(result["summary"])) == (6, 12)


def test_a_capture_with_no_packets_still_gives_a_report_and_a_trial_section(tmp_path):
    with (path := tmp_path / "empty.pcap").open("wb") as file:
        write_pcap(file, 1, [])
    assert "0 packets" in write_survey(survey_captures([path]), tmp_path / "out").read_text()
    assert "0 packets" in trial_section(path).parts[0]


def test_a_large_table_is_written_quickly_only_if_its_text_is_harmless(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_MANY_ROWS", 0)
    for text, read_back in (("2001:db8::1", "2001:db8::1"), ("=cmd", "'=cmd")):
        export.write_table(pd.DataFrame({"a": pd.Categorical([text]), "b": [2**60]}), tmp_path / "t.csv")
        assert pd.read_csv(tmp_path / "t.csv").to_numpy().tolist() == [[read_back, 2**60]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("stats absent.pcap", "absent.pcap: No such file"),
        ("stats a1.pcap --start 5", "--start"),
        ("stats a1.pcap --out a1.pcap", "is a file"),
        ("model a1.pcap --synthetic a1.pcap", "also read"),
        ("model a1.pcap --players 2 --to-players 3 --out m.json", "multiple of 2"),
        ("replay a1.pcap --rtt 100", "100ms"),
    ],
)
def test_bad_input_is_one_message_and_changes_nothing(laglab, games, arguments, words):
    before = {path: path.read_bytes() for path in games.iterdir()}
    done = laglab("capture", *arguments.split(), cwd=games, status=2)
    assert (words in done.stderr, done.stdout) == (True, ""), done.stderr
    assert {path: path.read_bytes() for path in games.iterdir()} == before


def test_the_manuals_commands_for_files_work(laglab, games, program):
    program("tshark")
    for old, new in (("a1", "game"), ("a2", "client"), ("a3", "two-players"), ("b1", "three-players")):
        (games / f"{old}.pcap").rename(games / f"{new}.pcap")
    (games / "server.pcap").write_bytes((games / "client.pcap").read_bytes())
    text = "".join(path.read_text() for path in sorted((Path(__file__).parents[3] / "docs").glob("captures*.md")))
    commands = re.findall(r"^laglab (capture (?:packets|delay|model|stats \w+\.pcap) .*)$", text, re.MULTILINE)
    assert len(commands) >= 6
    for command in commands:
        laglab(*shlex.split(command, comments=True), cwd=games)
    assert characterise_capture(games / "seven.pcap").flows["payload_mean_bytes"][1] == 111 + 111 + 150
    assert set(pd.read_parquet(games / "packets.parquet")["udp.length"]) == {108}
