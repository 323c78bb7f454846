"""Writing tables as CSV and LaTeX, in which users' text stays text."""

import csv
import io
import math
import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from laglab.files import write_atomically
from laglab.terminal import inert
from laglab.text import with_unix_line_ends

from ..readable import P_VALUE_HEADING, digits_needed

_FLOATS = (float, np.floating)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE = re.compile(r"-[0-9]*\.?[0-9]+(e[-+]?[0-9]+)?")
_LONGEST_UNWRAPPED = 16
_LONGEST_WORD = 24
_LINE_PT, _INDENT_PT = 345, 15  # of LaTeX's article class
_LETTER_EM = {
    **dict.fromkeys(" .,:;'()ijlf-", 0.36),
    **dict.fromkeys("rst", 0.4),
    **dict.fromkeys("0123456789/aceogz", 0.5),
    **dict.fromkeys("mw+=@", 0.84),
    **dict.fromkeys("MW", 1.0),
}
_GREEK = "alpha beta gamma delta varepsilon eta theta lambda mu mu pi rho sigma tau phi chi omega Delta Sigma Omega"
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: "{" + character + "}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": r"\textsuperscript{2}",
        "−": "$-$",
        "×": r"$\times$",
        **{letter: f"$\\{name}$" for letter, name in zip("αβγδεηθλμµπρστφχωΔΣΩ", _GREEK.split(), strict=True)},
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "≈": r"$\approx$",
        '"': "''",
        "\n": " ",
        "\r": " ",
    }
)


def _spelled(value: Any, digits: int) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else f"{value:.{digits_needed(value, digits)}g}"
    return inert(with_unix_line_ends(str(value)))


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows for JSON, with None where a value is missing. pandas's own JSON would round a small p to 0."""
    plain = table.astype(object).where(table.notna(), None)
    return [dict(zip(table.columns, row, strict=True)) for row in plain.itertuples(index=False)]


def _csv_cell(value: Any, decimal: str) -> str:
    if isinstance(value, _FLOATS) and math.isfinite(value):
        return f"{value:.15g}".replace(".", decimal)
    text = _spelled(value, 15)
    return "'" + text if _FORMULA.match(text) and not _NEGATIVE.fullmatch(text) else text


def csv_text(table: pd.DataFrame, *, header: bool = True, delimiter: str = ",", decimal: str = ".") -> str:
    """Missing values are empty, truth is `true` or `false`, and text that a spreadsheet would run gets a `'`."""
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
    if header:
        writer.writerow([_csv_cell(name, decimal) for name in table.columns])
    for row in table.itertuples(index=False, name=None):
        writer.writerow([_csv_cell(value, decimal) for value in row])
    return out.getvalue()


def write_csv(table: pd.DataFrame, path: Path | str) -> None:
    write_atomically(path, csv_text(table))


def _latex_cell(value: Any, heading: str = "", digits: int = 4) -> str:
    text = _spelled(value, digits)
    if isinstance(value, float) and 0 <= value <= 1:
        if P_VALUE_HEADING.fullmatch(heading):
            return "$<$0.001" if value < 0.001 else f"{value:.3f}"
        if heading.endswith(("η²", "ε")):
            return "$<$0.01" if value < 0.005 else f"{value:.2f}"
    if not isinstance(value, float | int | np.number) or isinstance(value, bool):
        return text.translate(_LATEX)
    if text and 10**digits - 0.5 <= abs(value) < 1e9:  # in full, where it would have had an exponent
        text = f"{value:.0f}"
    text = re.sub(r"e\+?(-?)0?([0-9]+)", r"$\\times$10\\textsuperscript{\1\2}", text)
    return text.replace("inf", r"$\infty$").replace("-", "$-$")


def _stacked(lines: Sequence[str], side: str) -> str:
    """Lines within one cell. `side` is `t` or `b`, for the line that is level with its row."""
    body = r"\\".join(lines)
    if len(lines) < 2:
        return body
    align = "l" if side == "t" else "c"
    return rf"\begin{{tabular}}[{side}]{{@{{}}{align}@{{}}}}{body}\end{{tabular}}"


def _wrapped(text: str, letters: int) -> list[str]:
    """LaTeX for each line of a text. Only a word that is far too long, such as a path, is broken."""
    lines = textwrap.wrap(text, letters, break_long_words=False)
    return [_latex_cell(part) for line in lines for part in textwrap.wrap(line, _LONGEST_WORD)]


def _width_em(latex: str) -> float:
    """A generous estimate of a line's width in Computer Modern. A command counts as one wide letter."""
    shown = re.sub(r"[{}$]", "", re.sub(r"\\([A-Za-z]+|.)", "M", latex))
    return sum(_LETTER_EM.get(letter, 0.8 if letter.isupper() else 0.56) for letter in shown)


@dataclass(frozen=True)
class _LatexColumn:
    alignment: str
    cells: list[str]  # the heading first
    width_pt: float  # with its padding


def _latex_column(values: pd.Series, *, is_small: bool, digits: int) -> _LatexColumn:
    heading = str(values.name)
    head = _wrapped(heading, 7) if is_small else [_latex_cell(heading)]
    body = []
    for value in values:
        if is_small and isinstance(value, str):
            body.append(_wrapped(value, _LONGEST_UNWRAPPED))
        else:
            body.append([_latex_cell(value, heading, digits)])
    widest_em = max((_width_em(line) for lines in (head, *body) for line in lines), default=0)
    em_pt, padding_pt = (8.5, 5) if is_small else (10, 12)
    return _LatexColumn(
        alignment="r" if pd.api.types.is_numeric_dtype(values.dtype) else "l",
        cells=[_stacked(head, "b"), *(_stacked(lines, "t") for lines in body)],
        width_pt=em_pt * widest_em + padding_pt,
    )


def _width_pt(columns: Sequence[_LatexColumn]) -> float:
    return sum(column.width_pt for column in columns)


def _panels(columns: Sequence[_LatexColumn], interval_ends: Collection[int]) -> list[list[_LatexColumn]]:
    """The columns in groups that each fit the line. Each repeats the first columns, which tell the rows apart."""
    keys: list[_LatexColumn] = []
    for column in columns:
        if keys and _width_pt([*keys, column]) > 0.6 * _LINE_PT:
            break
        keys.append(column)
        rows = list(zip(*(key.cells for key in keys), strict=True))
        if len(set(rows)) == len(rows):
            break
    groups: list[list[_LatexColumn]] = []
    for place, column in enumerate(columns[len(keys) :], len(keys)):
        if place in interval_ends and groups and len(groups[-1]) < 3:
            groups[-1].append(column)
        else:
            groups.append([column])
    panels = [list(keys)]
    for group in groups:
        if _width_pt([*panels[-1], *group]) > _LINE_PT:
            panels.append(list(keys))
        panels[-1] += group
    return panels


def _tabular(columns: Sequence[_LatexColumn], edge: str = "") -> str:
    rows = [" & ".join(row) + r" \\" for row in zip(*(column.cells for column in columns), strict=True)]
    alignment = edge + "".join(column.alignment for column in columns) + edge
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", *rows[:1], r"\midrule", *rows[1:], r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _set_small(columns: Sequence[_LatexColumn], *, narrow: bool) -> str:
    small = r"\noindent{\footnotesize\setlength{\tabcolsep}{2.5pt}"
    if not narrow:
        return small + _tabular(columns) + "}\n"
    shrink = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join([small + r"\providecommand{\resizebox}[3]{#3}%", shrink, _tabular(columns, edge="@{}") + "}}", ""])


def latex_text(table: pd.DataFrame, *, narrow: bool = False, interval_ends: Collection[int] = ()) -> str:
    """A `tabular` for the booktabs package, which fits the line of a default `article`.

    One that would be too wide is set small, with its text wrapped, and if need be as panels, one below another.
    A `narrow` one is for a paper's column: it is always small, and has three digits. If it is still wider than
    the line, it shrinks to fit where the document loads graphicx. The columns at the places `interval_ends` stay
    in the panel of the estimate before them.
    """
    plain = [_latex_column(values, is_small=False, digits=4) for _, values in table.items()]
    if not narrow and _width_pt(plain) <= _LINE_PT - _INDENT_PT:
        return _tabular(plain) + "\n"
    small = [_latex_column(values, is_small=True, digits=3 if narrow else 4) for _, values in table.items()]
    panels = [_set_small(panel, narrow=narrow) for panel in _panels(small, interval_ends)]
    return "\\par\\medskip\n".join(panels)  # a page may break between them
