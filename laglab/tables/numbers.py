"""Numbers as people type them: decimal commas, separators of thousands, units and marks for missing values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from ..errors import InputError
from ..units import conversion, significant
from .durations import ClockReading, last_field_seconds

Cell = str | float
"""Text, trimmed and empty where the cell is; or a number that the file itself stored as one."""

SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
_PLACEHOLDERS = {"", "-", "--", "–", "—", ".", "?"}
MISSING_MARKS = {"na", "n/a", "n.a.", "<na>", "nan", "null", "none", r"\n"} | _PLACEHOLDERS | SPREADSHEET_ERRORS
NO_ANSWER = {"timeout", "timed out", "down", "unreachable", "lost", "inf", "infinity", "*"}  # in place of a round trip
LARGEST = 1e100  # its square still fits in a float

_NOT_AVAILABLE = re.compile(r"#(n[/.]?[abdv]\.?|i/t|н/д|δ/υ|yok|brak|hiányzik|puuttuu!?|saknas!|není_k_dispozici)")
_ERROR = re.compile(r"#[¡¿]?[^\W\d_][\w/. ]{1,18}[!?]|(err|fehler|erro|errore|fout) ?:5[0-9]{2}")
_NUMBER = re.compile(
    r"([-+]?) ?([0-9]{1,3}(?:[ '’][0-9]{3})+(?:[.,][0-9]*)?|[.,]?[0-9][0-9.,]*)([eE][-+]?[0-9]{1,3})?"
    r" ?(%|[^\W\d_]{1,16}(?:/[^\W\d_]{1,3})?)?"
)
_PLAIN = re.compile(r"[0-9]*\.?[0-9]*")
_WITH_DECIMAL_POINT = re.compile(r"-?[0-9]{1,20}\.(?:[0-9]{1,2}|[0-9]{4,40})")  # three digits might be thousands
_POINT_OR_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*,[0-9]{3}|(?:,[0-9]{3})+)(?:\.[0-9]*)?")
_OCTET = r"(?:1?[0-9]{1,2}|2[0-4][0-9]|25[0-5])"
_ADDRESS = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")  # not a number with separators of thousands
_SWAP = str.maketrans(".,", ",.")


class CellValues(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma. None where it cannot be read so."""

    point: float | None
    comma: float | None
    unit: str


@lru_cache(maxsize=1 << 18)
def _parse(text: str) -> CellValues | None:
    """None unless `text` is a number, with or without a unit."""
    if _WITH_DECIMAL_POINT.fullmatch(text):  # most cells of a large table; the rest of this takes five times as long
        return CellValues(float(text), None, "")
    if _POINT_OR_THOUSANDS.fullmatch(text):  # what "%.3f" writes, which is as common
        return CellValues(float(text), float(text.replace(".", "")), "")
    if len(text) > 64 or _ADDRESS.fullmatch(text):
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    found = _NUMBER.fullmatch(text.removeprefix("'"))
    if not found:
        return None
    sign, digits, exponent, unit = found.groups(default="")
    digits = re.sub("[ '’]", "", digits)

    def value(spelling: str) -> float | None:
        if _PLAIN.fullmatch(spelling) or (not exponent and _GROUPED.fullmatch(spelling)):
            return float(sign + spelling.replace(",", "") + exponent)
        return None

    point, comma = value(digits), value(digits.translate(_SWAP))
    return None if point is None and comma is None else CellValues(point, comma, unit)


def is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or _parse(cell) is not None


def value_of(cell: Cell, decimal: str) -> float | None:
    """A cell's number whatever its unit, with the mark `decimal` if it can be read in two ways. None if it has none."""
    if not isinstance(cell, str):
        return cell
    found = _parse(cell)
    if found is None:
        return None
    readings = (found.point, found.comma) if decimal == "." else (found.comma, found.point)
    return next((value for value in readings if value is not None and abs(value) <= LARGEST), None)


def as_mark(cell: Cell) -> str:
    """A cell as it is looked up among marks: in lower case, and a spreadsheet's error in English, as for `#WERT!`."""
    text = str(cell).lower()
    if text in SPREADSHEET_ERRORS:
        return text
    if _NOT_AVAILABLE.fullmatch(text):
        return "#n/a"
    return "#value!" if _ERROR.fullmatch(text) else text


def is_word(cell: Cell) -> bool:
    """Whether a cell is neither a number nor a usual mark for a missing one."""
    return not (is_number(cell) or as_mark(cell) in MISSING_MARKS or as_mark(cell) in NO_ANSWER)


def unit_of(text: str) -> str:
    """The unit after a number, which is empty unless `text` is a number with one."""
    found = _parse(text)
    return found.unit if found else ""


def has_unit(text: str) -> bool:
    return bool(unit_of(text))


def decimal_marks(cells: Iterable[Cell]) -> set[str]:
    """The decimal marks that some cell proves, as `0,5` does and `1,500` does not."""
    parsed = (_parse(cell) for cell in cells if isinstance(cell, str))
    return {"." if p.comma is None else "," for p in parsed if p and (p.point is None or p.comma is None)}


def likely_decimal_mark(own: Iterable[Cell], others: Iterable[Cell], delimiter: str) -> str | None:
    """What the rest of a file says about a column whose every mark has three digits after it."""
    proven = decimal_marks(others)
    if proven:
        return proven.pop() if len(proven) == 1 else None
    texts = [cell for cell in own if isinstance(cell, str) and is_number(cell)]
    if delimiter == ";" or any("," in cell for cell in texts):
        return None
    return "." if delimiter == "," or all("." in cell or cell == "0" for cell in texts) else None


def check_decimal(decimal: str | None) -> None:
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be . or , and not {decimal!r}")


def numbers_among(marks: Iterable[str]) -> list[float]:
    """The marks for missing values that are numbers, such as -999."""
    return [found.point or found.comma or 0.0 for found in map(_parse, marks) if found]


def _to_one_unit(
    values: dict[Cell, float], units: dict[Cell, str], stated: str, refuse: Callable[[Cell, str], InputError]
) -> str:
    """Convert `values` in place, and return their unit: the stated one, or else the commonest."""
    written = [name for name, _ in Counter(units.values()).most_common() if name]
    if not written:
        return stated
    target = stated or written[0]
    for cell, own in units.items():
        scale = conversion(own, target) if own else 1
        if scale is None:
            raise refuse(cell, f"is not in {target}, as the other values are")
        if scale != 1:
            values[cell] = significant(values[cell] * scale, 15)
    # A bare number takes the others' unit only if they have just one, and it is of their size: not 100 beside 1 s.
    sizes = [abs(values[cell]) for cell, own in units.items() if own and values[cell]] or [1]
    least, most = (1, math.inf) if conversion(target, "ms") == 1 else (min(sizes) / 10, max(sizes) * 10)
    alike = all(conversion(name, target) == 1 for name in written)
    for cell, own in units.items():
        if not own and not stated and values[cell] and not (alike and least <= abs(values[cell]) <= most):
            raise refuse(cell, f"has no unit, among values in {' and '.join(written)}; give it one")
    return target


def read_numbers(
    cells: Sequence[Cell],
    where: Callable[[int], str],
    *,
    unit: str = "",
    missing: Collection[str] = MISSING_MARKS,
    decimal: str | None = None,
    likely_decimal: Callable[[], str | None] = lambda: None,
    has_flags: bool = True,
    heading: str = "",
) -> tuple[list[float], str]:
    """The values of cells that belong together, with NaN for `missing` ones, and their unit as it was written.

    The first cell that is unreadable or ambiguous is refused, and `where` names its place from its index. `unit` is
    that of bare numbers, and other units of time are converted to it. `likely_decimal` is asked only if the cells
    leave the decimal mark open. `has_flags` says whether a message may suggest `--missing` and `--decimal`.
    A duration such as `1:02.5` is in seconds, and the column's `heading` may say how to read `1:02`.
    """

    def refuse(cell: Cell, problem: str, flag: str = "") -> InputError:
        advice = f", or {flag}" if flag and has_flags else ""
        return InputError(f"{where(cells.index(cell))}: {str(cell)[:60]!r} {problem}{advice}")

    values = dict.fromkeys(cells, math.nan)  # each different cell is read once
    last_field_s = cache(lambda: last_field_seconds(values, heading))

    def read_duration(cell: Cell) -> CellValues:
        reading = ClockReading.parse(cell)
        if not reading:
            raise refuse(cell, "is not a number; correct it", "name it with --missing if it marks a missing value")
        seconds = reading.seconds(last_field_s())
        if seconds is None:
            doubt = "may be hours and minutes, or minutes and seconds; write it as h:mm:ss"
            raise refuse(cell, doubt, "put (h:mm) or (m:ss) in the column's name" if heading else "")
        return CellValues(seconds, seconds, "s")

    units: dict[Cell, str] = {}
    marks = {mark.strip().lower() for mark in missing}
    missing_numbers = numbers_among(marks)
    proven = {decimal} if decimal else decimal_marks(values)
    for cell in values:
        if isinstance(cell, str) and (cell.lower() in marks or (not is_number(cell) and as_mark(cell) in marks)):
            continue
        found = _parse(cell) if isinstance(cell, str) else CellValues(cell, cell, "")
        found = found or read_duration(cell)
        value = found.comma if found.point is None else found.point
        is_ambiguous = found.point is not None and found.comma is not None and found.point != found.comma
        if decimal or is_ambiguous:
            proven = proven or {likely_decimal()}
            if proven not in ({"."}, {","}):
                doubt = f"may be {found.point:g} or {found.comma:g}, as a mark can set off decimals or thousands"
                raise refuse(cell, f"{doubt}; write it another way", "say which with --decimal . or ,")
            value = found.point if proven == {"."} else found.comma
        if value is None:
            raise refuse(cell, f"is not a number with the decimal mark {decimal!r}")
        if value in missing_numbers:
            continue
        if not abs(value) <= LARGEST:
            raise refuse(cell, "is too large to be a measurement; correct it", "name it with --missing")
        values[cell] = value
        units[cell] = found.unit
    unit = _to_one_unit(values, units, unit, refuse)
    return [values[cell] for cell in cells], unit
