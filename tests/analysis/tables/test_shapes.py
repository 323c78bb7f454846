"""Tables as studies really store them: a file a person, wide, in words, from a survey tool, with totals."""

import numpy as np
import pandas as pd
import pytest

from laglab.analysis.tables import read_table
from laglab.errors import InputError
from laglab.harness import analyze

LEVELS = [0, 100, 200, 300]
ROWS = "Spieler;Zeit;Ping\nAnna;1,2;25.000,0\nAnna;1,9;30.120,0\nBo;0,8;13.650,0\nBo;1,5;15.000,0\n"
AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly Agree"]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def people(count):
    random = np.random.default_rng(0)
    x, who = np.tile(LEVELS, count), np.repeat(np.arange(count), 4)
    y = random.normal(1, 0.3, count)[who] * x / 100 + random.normal(4, 0.1, len(x))
    return pd.DataFrame({"participant": who, "latency": x, "time_s": y.round(2)})


def interval(*sources, **options):
    line = analyze(*sources, **options)[0].line
    return pytest.approx([line.low, line.high])


@pytest.mark.parametrize(
    ("count", "options"), [(3, {"subject": "file"}), (5, {}), (62, {}), (62, {"subject": "participant"})]
)
def test_a_file_for_each_person_gives_the_interval_of_one_table(tmp_path, count, options):
    for name, own in people(count).groupby("participant"):
        own.to_csv(tmp_path / f"p{name}.csv", index=False)
    (tmp_path / "README.txt").write_text("One file a person.")
    analysis = analyze(tmp_path, **options)
    assert [analysis[0].line.low, analysis[0].line.high] == interval(people(count), subject="participant")
    assert ("taken as one subject" in " ".join(analysis.warnings)) == (not options)


def test_a_few_files_are_pooled_with_a_warning():
    assert "--subject file" in analyze(*(own for _, own in people(3).groupby("participant"))).warnings[0]


@pytest.mark.parametrize("form", ["{} ms", "{}", "time (s) at {}ms", "rtt_{}", "Delay {} ms"])
@pytest.mark.parametrize("named", [True, False])
def test_a_wide_table_gives_what_its_long_form_does(saved, form, named):
    wide = people(6).pivot(index="participant", columns="latency", values="time_s").rename(columns=form.format)
    analysis = analyze(saved(wide.to_csv(index=named)))
    assert [analysis[0].line.low, analysis[0].line.high] == interval(people(6), subject="participant")
    assert "wide table" in analysis.warnings[0]
    assert analysis[0].unit == ("s" if "(s)" in form else "")


def test_numbered_questions_are_not_latencies_and_only_numbers_are_offered(saved):
    with pytest.raises(InputError, match=r"it may be one of 'Q1', 'Q2'$"):
        analyze(saved("user,note,Q1,Q2\n1,a,3,4\n2,b,4,5\n"))


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (AGREEMENT, {}),
        (["Bad", "Poor", "Fair", "Good", "Excellent"], {}),
        ([f"{how} annoying" for how in ("Not at all", "Slightly", "Moderately", "Very", "Extremely")], {}),
        (["1 - Awful", "2", "3", "4", "5 - Superb"], {}),
        (["none", "wenig", "mittel", "viel", "sehr viel"], {"scale": "None, wenig, mittel, viel, sehr viel"}),
    ],
)
def test_answers_in_words_are_their_points(words, options):
    table = people(10)
    points = np.clip(np.round(table.pop("time_s") - 3.5), 0, 4).astype(int)
    analysis = analyze(table.assign(feel=np.array(words)[points]), subject="participant", **options)
    assert (analysis[0].model, analysis[0].sample.y.tolist()) == ("ordinal", (points + 1).tolist())


def test_words_of_no_known_scale_are_refused():
    table = people(5).assign(time_s=["gut", "mittel", "schlecht", "Agree"] * 5)
    with pytest.raises(InputError, match="--scale"):
        analyze(table, subject="participant")
    with pytest.raises(InputError, match="'agree', which is not in --scale"):
        analyze(table, subject="participant", scale="schlecht,mittel,gut")


@pytest.mark.parametrize("codes", ["", '"{""ImportId"":""a""}","{""ImportId"":""b""}","{""ImportId"":""c""}"\n'])
def test_a_surveys_further_rows_of_header_are_not_data(saved, codes):
    table = read_table(saved(f"id,lag,Q1\nResponse ID,The lag,How was it?\n{codes}" + "R_a,0,5\nR_b,100,3\n" * 2))
    assert table.numbers("Q1").values.tolist() == [5, 3, 5, 3]
    assert f"{3 if codes else 2} rows of header" in table.warnings[0]


def test_a_column_that_was_added_to_a_surveys_export_does_not_make_its_codes_data(saved):
    codes = '"{""ImportId"":""a""}","{""ImportId"":""b""}",0\n'
    table = read_table(saved(f"id,Q1,lag\nResponse ID,How was it?,0\n{codes}R_a,5,0\nR_b,3,100\n"))
    assert (table.numbers("lag").values.tolist(), table.numbers("Q1").values.tolist()) == ([0, 100], [5, 3])


@pytest.mark.parametrize(
    "last",
    [
        "Summe;5,4;83.770,0",
        "Gesamt;;83.770,0",
        "Mittelwert;1,35;20.942,5",
        ";5,4;83.770,0",
        "合計;5,4;83770\nMax;1,9;30120",
    ],
)
def test_a_row_that_sums_up_the_others_is_left_out_in_any_language(saved, last):
    table = read_table(saved(ROWS + last))
    assert (len(table.cells), sum(table.skipped.values())) == (4, 1 + last.count("\n"))


@pytest.mark.parametrize(
    "footer",
    [
        "Mean,4.5,6.25\nSEM,1.04,1.11",
        "Mean,4.5,6.25\n95% CI,3.31,3.53\nIQR,2,2.75",
        "Mittelwert,4.5,6.25\nVarianz,4.33,4.92\nSchiefe,0,0.48",
        "M,4.5,6.25\nSD,2.08,2.22\nSE,1.04,1.11\nN,4,4",
        "SE,1.04,1.11",
        "Mean,4.1,6.9\nSEM,0.9,1.3",  # from before a row was corrected
    ],
)
def test_any_statistic_under_the_means_is_left_out_with_them(saved, footer):
    table = read_table(saved("who,0 ms,100 ms\nP1,2,4\nP2,4,5\nP3,5,7\nP4,7,9\n" + footer))
    assert list(table.text("who")) == ["P1", "P2", "P3", "P4"]


def test_a_row_under_the_means_is_data_if_named_like_the_data_and_refused_if_nothing_tells(saved):
    rows = "who,a,b\n{},2,4\n{},4,5\n{},5,7\n{},7,9\nMean,4.5,6.25\n{},3,8\n"
    assert len(read_table(saved(rows.format("P1", "P2", "P3", "P4", "P5"))).cells) == 5
    with pytest.raises(InputError, match="line 7: 'Eve'"):
        read_table(saved(rows.format("Ann", "Bo", "Cy", "Di", "Eve")))


@pytest.mark.parametrize("names", [["Ann", "Bo", "Cy", "Di", "Eve", "Flo"], range(1, 7)])
def test_a_name_at_the_top_of_its_rows_holds_for_all_of_them(saved, names):
    whole = people(6).assign(participant=np.repeat(list(map(str, names)), 4))
    outline = whole.assign(participant=whole["participant"].mask(whole["participant"].duplicated(), ""))
    options = {"outcome": "time_s", "subject": "participant"}
    (effect,) = analyze(saved(outline.to_csv(index=False)), **options)
    assert [effect.line.low, effect.line.high] == interval(whole, **options)


def test_a_sparse_measurement_in_the_first_column_is_not_repeated(saved):
    table = read_table(saved("fps,ping\n60,10\n,20\n55,30\n,40\n"))
    assert list(table.text("fps")) == ["60", "", "55", ""]


def test_a_label_over_a_group_of_columns_names_each_of_them(saved):
    table = read_table(saved("Pointing,,,,\n,Mouse,,Touch,\nwho,0 ms,50 ms,0 ms,50 ms\nP1,1,2,3,4\nP2,2,3,4,6\n"))
    assert list(table.columns) == ["who", "Mouse 0 ms", "Mouse 50 ms", "Touch 0 ms", "Touch 50 ms"]


def test_a_last_row_of_data_is_kept_even_where_it_equals_the_mean(saved):
    assert len(read_table(saved(ROWS + "Cy;1,4;21.000,0")).cells) == 5
    assert len(read_table(saved(ROWS + "Bo;1,35;20.942,5")).cells) == 5
    assert len(read_table(saved("name,rtt\na,10\nb,20\nc,30\nd,60\n")).cells) == 4


def test_last_rows_of_random_tables_are_kept(saved):
    random = np.random.default_rng(0)
    for _ in range(100):
        rows = zip("abcdefghijkl", random.choice([0, 100, 200], 12), random.integers(1, 6, 12), strict=True)
        assert len(read_table(saved("name,lag,rating\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))).cells) == 12


@pytest.mark.parametrize("error", ["#NV", "#WERT!", "#¡VALOR!", "#N/D", "#ЗНАЧ!", "#NAME?", "#BEZUG!", "Err:502"])
def test_a_spreadsheets_error_is_missing_in_any_language(saved, error):
    assert np.isnan(read_table(saved(f"{ROWS}Bo;{error};1,0\n")).numbers("Zeit").values[-1])


def test_a_latency_too_long_for_milliseconds_needs_its_unit(saved):
    with pytest.raises(InputError, match="too long for milliseconds"):
        analyze(saved(ROWS))
    for name, unit in [("Ping", "us"), ("Ping in microseconden", None)]:
        assert analyze(saved(ROWS.replace("Ping", name)), latency_unit=unit)[0].sample.x.max() == 30.12
    with pytest.raises(InputError, match="'tikken' in column 'Ping in tikken' is not a known unit"):
        analyze(saved(ROWS.replace("Ping", "Ping in tikken")))


def wide_times():
    return people(6).pivot(index="participant", columns="latency", values="time_s")


def test_only_columns_that_had_a_latency_are_outcomes_of_a_wide_table(saved):
    words = wide_times().map(lambda time: AGREEMENT[int(time) % 5]).rename(columns="Q1_{}ms".format)
    path = saved(words.assign(Duration=range(100, 106)).to_csv())
    assert analyze(path)[0].outcome == "Q1"
    with pytest.raises(InputError, match="'Duration' has one value for all levels"):
        analyze(path, outcome="Duration")


def test_the_names_of_a_wide_tables_columns_can_be_a_factor(saved):
    mouse, touch = wide_times().rename(columns="mouse_{}ms".format), wide_times().rename(columns="touch_{}ms".format)
    path = saved(mouse.join(touch + 1).to_csv())
    with pytest.raises(InputError, match="--interaction"):
        analyze(path)
    analysis = analyze(path, interaction="device")
    assert analysis[0].factorial.within == ["latency", "device"] and "device: mouse, touch" in analysis.warnings[1]
    assert analysis[0].terms[0].estimate.value == pytest.approx(1)
    with pytest.raises(InputError, match="did you mean 'participant'"):
        analyze(path, outcome="mouse", interaction="participnt")


def test_a_bad_cell_of_a_wide_table_is_placed_in_its_own_column(saved):
    wide = wide_times().rename(columns="{} ms".format).astype(object)
    wide.loc[2, "200 ms"] = "oops"
    with pytest.raises(InputError, match="line 4, column '200 ms'"):
        analyze(saved(wide.to_csv()))


WIDE_ROWS = "a,1,2,3.1\nb,1.2,2.1,3\nc,1.1,2.3,3.3\nd,1,2,3.4\n"


@pytest.mark.parametrize(
    "header",
    [
        "0 s,.5 s,1 s",
        "0 ms,500 ms,1 000 ms",
        "0 ms,+500 ms,+1000 ms",
        "X0.ms,X500.ms,X1000.ms",
        "time.0ms,time.500ms,time.1s",
    ],
)
def test_a_wide_tables_levels_are_read_however_they_are_spelled(saved, header):
    assert [level.x for level in analyze(saved(f"user,{header}\n{WIDE_ROWS}"))[0].levels] == [0, 500, 1000]


def test_a_wide_tables_baseline_with_no_amount_is_not_left_out_in_silence(saved):
    assert "'No lag' names no level" in " ".join(analyze(saved(f"user,No lag,100 ms,200 ms\n{WIDE_ROWS}")).warnings)


def test_the_limit_of_cells_holds_for_a_lengthened_table_and_for_tables_together(saved, monkeypatch):
    monkeypatch.setattr("laglab.tables.cells.MAX_CELLS", 20)
    with pytest.raises(InputError, match="a row for each level, has more than 20 cells"):
        analyze(saved(f"user,0 ms,100 ms,200 ms\n{WIDE_ROWS}"))
    with pytest.raises(InputError, match="with the tables before it, has more than 20 cells"):
        analyze(*(own for _, own in people(2).groupby("participant")))


def test_sources_may_come_in_a_list(tmp_path):
    frames = [own for _, own in people(5).groupby("participant")]
    for number, frame in enumerate(frames):
        frame.to_csv(tmp_path / f"p{number}.csv", index=False)
    assert interval(frames) == interval(*frames).expected
    assert interval(tmp_path.glob("*.csv")) == interval(*frames).expected
    with pytest.raises(InputError, match="not a dict"):
        analyze({"latency": [0, 100]})


def test_a_folder_loses_no_table_and_counts_none_twice_in_silence(tmp_path):
    table = people(9)
    for number, name in enumerate(["p1.csv", "p2.csv", "p3.txt"]):
        table[12 * number : 12 * number + 12].to_csv(tmp_path / name, index=False)
    (tmp_path / "p1.txt").write_text("Notes on p1.")
    assert analyze(tmp_path, outcome="time_s")[0].n == 36
    (tmp_path / "p1 (1).csv").write_text((tmp_path / "p1.csv").read_text())
    assert "p1 (1).csv and p1.csv hold the same rows" in " ".join(analyze(tmp_path, outcome="time_s").warnings)
    (tmp_path / "p4.xls").write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(InputError, match=r"p4\.xls is an old"):
        analyze(tmp_path)
    (tmp_path / "p2.xlsx").touch()
    with pytest.raises(InputError, match=r"both p2\.csv and p2\.xlsx"):
        analyze(tmp_path)
