"""The options that several `laglab servers` commands share, and how their tables print."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from ..options import milliseconds, option
from ..output import say_table

if TYPE_CHECKING:
    import pandas as pd

    from ....experiments.probes.prober import Pacing


GAME_NAMES = "quake3, openarena, enemy-territory, source, doom3 or quake4"
Masters = Annotated[list[str] | None, option("HOST[:PORT]", "A master to list servers from. Repeatable.")]
Filter = Annotated[str, option("TEXT", "A filter in the master's own words.", "--master-filter")]
Pace = Annotated[float, option("N", "Probes a second, retries included.")]
Timeout = Annotated[str, option("TIME", "How long each try waits.")]
Retries = Annotated[int, option("N", "Further tries after a timeout.")]


def reading(unit: str | None, missing: list[str] | None, decimal: str | None, sheet: str | None) -> dict[str, Any]:
    return {"unit": unit, "missing": missing or (), "decimal": decimal, "sheet": sheet}


def pacing_of(pace: float, timeout: str, retries: int) -> "Pacing":
    from ....experiments.probes.prober import Pacing

    return Pacing(pace, milliseconds("--timeout", timeout) / 1000, retries)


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
