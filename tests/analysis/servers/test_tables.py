import gzip

import numpy as np
import pandas as pd
import pytest

from laglab.analysis import match_players, search_servers
from laglab.analysis.servers.directory import read_servers
from laglab.analysis.servers.matrix import read_matrix, symmetric, write_matrix
from laglab.analysis.servers.observations import observations_in
from laglab.errors import InputError

SQUARE = [[0, 30, 50], [30, 0, 40], [50, 40, 0]]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return save


def pings(path, **options):
    rows = observations_in(path, **options).rows
    return dict(zip(rows["server"], rows["rtt_ms"], strict=True))


def test_servers_named_like_comments_are_kept_and_comments_are_not(saved):
    text = "server,client,rtt_ms\n# 1 Newcomers,a,20\n# from here on, Wi-Fi, 2024\n//clan//,a,30\nplain,a,90\n"
    assert pings(saved(text)) == {"# 1 Newcomers": 20, "//clan//": 30, "plain": 90}


@pytest.mark.parametrize(
    "text",
    [
        "# measured in May\n,# 1 EU,//b//,c\n# 1 EU,0,30,50\n//b//,30,0,40\n# a note\nc,50,40,0\n",
        "# 1 EU,//b//,c\n0,30,50\n30,0,40\n50,40,0\n",
    ],
)
def test_a_matrix_keeps_nodes_named_like_comments(saved, text):
    matrix = read_matrix(saved(text))
    assert (matrix.names, matrix.rtt_ms.tolist()) == (["# 1 EU", "//b//", "c"], SQUARE)


READERS = {
    "client,server,{}\na,s,300\n": lambda path: pings(path)["s"],
    "server,{}\n10.0.0.1,300\n": lambda path: read_servers(path).truth_ms[0],
    "from,to,{}\na,b,300\n": lambda path: read_matrix(path).rtt_ms[0, 1],
    "{},a,b\na,0,300\nb,300,0\n": lambda path: read_matrix(path).rtt_ms[0, 1],
}


@pytest.mark.parametrize("form", READERS)
def test_every_table_of_round_trips_reads_its_unit_or_names_an_unknown_one(saved, form):
    assert READERS[form](saved(form.format("RTT (microseconds)"))) == pytest.approx(0.3)
    with pytest.raises(InputError, match=r"'jiffies'.*not a known unit"):
        READERS[form](saved(form.format("RTT (jiffies)")))


def test_a_matrix_is_written_back_in_the_unit_of_its_corner(saved):
    path = saved(text := "rtt_us,a,b\na,0,300\nb,300,0\n")
    matrix = read_matrix(path)
    write_matrix(pd.DataFrame(matrix.rtt_ms, matrix.names, matrix.names), matrix.form, path)
    assert path.read_text() == text


def test_the_end_of_a_servers_name_is_not_taken_for_a_unit(saved):
    found = pings(saved("client,Dallas (US),Paris (EU),Oslo (µs)\na,20,30,40000\n"))
    assert list(found.values()) == [20, 30, 40]
    with pytest.raises(InputError, match="'east-us' may be a unit or a name"):
        pings(path := saved("client,east-us,west-eu\na,20,30\n"))
    assert pings(path, latency_unit="ms") == {"east-us": 20, "west-eu": 30}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(SQUARE, list("abc"), list("abc")),
        pd.DataFrame(SQUARE, list("abc"), list("abc"))[["c", "a", "b"]].astype({"a": str}),
        pd.DataFrame(SQUARE, columns=list("abc")),
        pd.DataFrame(SQUARE, list("abc"), list("abc")).reset_index(),
        pd.DataFrame(np.array(SQUARE, "m8[ms]"), list("abc"), list("abc")),
    ],
)
def test_a_data_frame_is_a_matrix(frame):
    matrix = read_matrix(frame)
    assert (matrix.names, matrix.rtt_ms.tolist()) == (["a", "b", "c"], SQUARE)


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_matrix, "from,to,rtt_ms\nann,cy,30\n# bob,cy,100\n"),
        (read_matrix, "ann,0,30,50\ncy,30,0,40\n# bob,50,40,0\n"),
        (observations_in, "client,server,rtt_ms\nann,s,30\n# bob,s,100\n"),
        (search_servers, "name,server,rtt_ms\nann,10.0.0.1,30\n# bob,10.0.0.2,100\n"),
    ],
)
def test_every_reader_warns_of_a_row_that_may_have_been_disabled(saved, read, text):
    (warning,) = read(saved(text)).warnings
    assert "line 3: '# bob' starts like a comment" in warning
    assert not read(saved(text.replace("# ", ""))).warnings


def test_groups_warn_of_a_row_that_may_have_been_disabled(saved):
    frame = pd.DataFrame(SQUARE, columns=["ann", "cy", "# bob"])
    (warning,) = match_players(frame, diameter="60ms", groups=saved("player,group\nann,a\n# bob,a\n")).warnings
    assert "line 3: '# bob' starts like a comment" in warning


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Source,a,b\na,,30\nb,30,\nc,50,40\n", "abc"),
        ("a,b\na,,30\nb,30,\nc,50,40\n", "abc"),
        ("RTT from/to,c,B,a\na,50,30,\nb,40,,30\n", "abc"),
        (",c,b\na,50,30\nb,40,0\n", "abc"),
        ("id,7,8\n7,,30\n8,30,\n9,50,40\n", "789"),
        (",7,8,9\n7,0,30,50\n8,30,0,40\n", "789"),
    ],
)
def test_rows_and_columns_that_differ_are_matched_by_name(saved, text, names):
    matrix = read_matrix(saved(text))
    assert (matrix.names, np.nan_to_num(symmetric(matrix.rtt_ms)).tolist()) == (list(names), SQUARE)
    assert "matched by name" in matrix.warnings[0]


def test_a_matrixs_totals_and_means_are_no_nodes(saved):
    matrix = read_matrix(saved(",a,b,c,Mean\na,0,30,50,40\nb,30,0,40,35\nc,50,40,0,45\nTotal,80,70,90,\n"))
    assert (matrix.rtt_ms.tolist(), len(matrix.warnings)) == (SQUARE, 2)


def test_a_data_frame_of_other_rows_than_columns_is_matched_by_name():
    whole = pd.DataFrame(SQUARE, list("abc"), list("abc"))
    for frame in (whole[["b", "a"]], whole.head(2), whole.head(2).reset_index()):
        assert np.nan_to_num(symmetric(read_matrix(frame).rtt_ms)).tolist() == SQUARE


@pytest.mark.parametrize(
    "header", ["source,destination,latency_ms", "src_region,destRegion,Avg RTT (ms)", "Origin,To city,ping"]
)
def test_a_table_of_pairs_is_known_by_the_words_in_its_header(saved, header):
    matrix = read_matrix(saved(f"{header}\na,b,30\na,c,50\nc,b,40\n"))
    assert (matrix.names, matrix.rtt_ms[0, 2], matrix.rtt_ms[1, 2]) == (["a", "c", "b"], 30, 40)


def test_two_columns_that_may_be_the_round_trip_are_refused(saved):
    with pytest.raises(InputError, match="'avg_rtt' or 'max_rtt' may be meant"):
        read_matrix(saved("source,destination,avg_rtt,max_rtt\na,b,30,50\n"))


def test_a_json_matrix_may_be_gzipped_and_its_faults_are_named(tmp_path):
    (tmp_path / "m.json.gz").write_bytes(gzip.compress(b'{"a": {"b": 20}}'))
    assert read_matrix(tmp_path / "m.json.gz").rtt_ms[0, 1] == 20
    for text, message in [('{"a": {"b": true, "c": 30}}', "'a' to 'b' is true"), ('{"a": {"b": 20},\n}', "line [12]")]:
        (tmp_path / "m.json").write_text(text)
        with pytest.raises(InputError, match=message):
            read_matrix(tmp_path / "m.json")


def test_a_bad_cell_of_a_matrix_is_named_where_it_first_stands(saved):
    path = saved(",a,b,c\na,0,10,10\nb,10,0,slow\nc,10,slow,0\n")
    with pytest.raises(InputError, match="line 3, cell 4"):
        read_matrix(path)
