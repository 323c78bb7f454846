import csv
import io

import pandas as pd
import pytest

from laglab.analysis.tables import csv_text, latex_text, read_table, write_csv


def test_text_that_a_spreadsheet_would_run_is_guarded_and_numbers_are_not():
    table = pd.DataFrame(
        {"=name": ["=1+1", " @x", "-2+3", "\tx", "a\r=b", "\x1b[2J"], "value": [-1.5, None, 2, 3, 4, 5]}
    )
    rows = list(csv.reader(io.StringIO(csv_text(table))))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "' @x", "'-2+3", "'\tx", "a\n=b", r"\x1b[2J"]
    assert [row[1] for row in rows[1:3]] == ["-1.5", ""]


def test_a_guarded_name_reads_back_as_it_was(tmp_path):
    write_csv(pd.DataFrame({"who": ["=me", "-you"], "n": [1, 2]}), tmp_path / "t.csv")
    assert list(read_table(tmp_path / "t.csv").text("who")) == ["=me", "-you"]


def test_latex_commands_in_a_name_stay_text():
    text = latex_text(pd.DataFrame({"a_b": [r"[\input{x} & 5%"], "n": [-1.5]}))
    assert r"a\_b & n \\" in text
    assert r"{[}\textbackslash{}input\{x\} \& 5\% & $-$1.5 \\" in text


def test_the_headings_of_our_own_tables_need_no_package():
    assert latex_text(pd.DataFrame({"ΔQAIC": [0.0], "R²": [0.5]})).isascii()


def test_latex_gives_p_and_effect_sizes_as_papers_do():
    text = latex_text(pd.DataFrame({"Holm p": [5.5e-7, 0.76491], "partial η²": [0.8695, 0.0009]}))
    assert r"$<$0.001 & 0.87 \\" in text and r"0.765 & $<$0.01 \\" in text


@pytest.mark.parametrize("before", range(4, 14))
def test_a_table_in_panels_keeps_an_interval_beside_its_estimate(before):
    others = {f"measure{n}": [123456.0, 234567.0] for n in range(before)}
    table = pd.DataFrame({"level": [0, 1], **others, "change": 777.0, "from": 666.0, "to": 888.0})
    text = latex_text(table, interval_ends=(before + 2, before + 3))
    (row, _) = [line for line in text.splitlines() if "777" in line]
    assert "777 & 666 & 888" in row
