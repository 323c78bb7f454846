"""The options that several `laglab servers` commands share, and how their tables print."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....emulator.errors import InputError
from ....emulator.units import NS_PER_MS, parse_duration_ns
from ..output import say_table

if TYPE_CHECKING:
    import pandas as pd

    from ....experiments.probes.prober import Pacing


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


GAME_NAMES = "quake3, openarena, enemy-territory, source, doom3 or quake4"
Masters = Annotated[list[str] | None, option("HOST[:PORT]", "A master to list servers from. Repeatable.")]
Filter = Annotated[str, typer.Option("--filter", metavar="TEXT", help="A filter in the master's own words.")]
Pace = Annotated[float, option("N", "Probes a second, retries included.")]
Timeout = Annotated[str, option("TIME", "How long each try waits.")]
Retries = Annotated[int, option("N", "Further tries after a timeout.")]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="For whatever is drawn at random.")]
Unit = Annotated[str | None, option("ms|s|us", "The unit of round trips, where the file gives none.")]
Missing = Annotated[list[str] | None, option("MARK", "A mark for a missing value, such as -1. Repeatable.")]
Decimal = Annotated[str | None, option(".|,", "The decimal mark, where the file leaves it open.")]
Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook.")]


def reading(unit: str | None, missing: list[str] | None, decimal: str | None, sheet: str | None) -> dict[str, Any]:
    return {"unit": unit, "missing": missing or (), "decimal": decimal, "sheet": sheet}


def milliseconds(name: str, text: str) -> float:
    try:
        return parse_duration_ns(text) / NS_PER_MS
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def pacing_of(pace: float, timeout: str, retries: int) -> "Pacing":
    from ....experiments.probes.prober import Pacing

    return Pacing(pace, milliseconds("--timeout", timeout) / 1000, retries)


def check_file_out(out: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace an input."""
    if out is None:
        return
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a file")
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz", ".json"):
        raise InputError(f"--out {out} would hold plain text; give it a name that ends in .csv")
    if out.exists() and any(source and source.exists() and out.samefile(source) for source in inputs):
        raise InputError(f"--out {out} is also the input; choose another name")
    if not next(folder for folder in out.absolute().parents if folder.exists()).is_dir():
        raise InputError(f"--out {out} lies under something that is not a folder")


def check_folder_out(out: Path | None, *inputs: Path | None) -> None:
    if out is None:
        return
    if not next(folder for folder in (out, *out.absolute().parents) if folder.exists()).is_dir():
        raise InputError(f"--out {out} is not a folder")
    if (out / "results.sqlite").exists():
        raise InputError(f"--out {out} holds a run, whose report would be replaced; choose another folder")
    if any(source and source.is_file() and source.resolve().is_relative_to(out.resolve()) for source in inputs):
        raise InputError(f"--out {out} holds an input, which might be replaced; choose another folder")


def records(table: "pd.DataFrame") -> list[dict[str, Any]]:
    plain = table.astype(object).where(table.notna(), None)
    return [dict(zip(table.columns, row, strict=True)) for row in plain.itertuples(index=False)]


def say_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Print these columns, less any that is empty throughout."""

    def spelled(value: Any) -> Any:
        if isinstance(value, bool):
            return "yes" if value else ""
        return ("" if value != value else f"{value:.1f}") if isinstance(value, float) else value

    cells = [{name: spelled(row.get(name)) for name in columns} for row in rows]
    filled = [name for name in columns if any(row[name] not in (None, "") for row in cells)]
    if cells:
        say_table(filled, [[row[name] for name in filled] for row in cells])
