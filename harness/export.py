"""A run's tables as CSV files in its folder."""

import pandas as pd

from ..analysis.tables import write_csv
from ..experiments.columns import RESERVED_COLUMNS
from .results import Run


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Delivered delays to a nanosecond. Outcomes keep every digit."""
    return table.round({name: 6 for name in RESERVED_COLUMNS if name.startswith("delivered_")})


def write_tables(run: Run) -> None:
    """Write trials.csv, and players.csv where the workload reports on each player."""
    write_csv(_rounded(run.trials), run.folder / "trials.csv")
    if run.player_outcomes:
        write_csv(_rounded(run.players), run.folder / "players.csv")
