"""A run's tables as CSV files in its folder."""

from ..analysis.tables import write_csv
from .results import Run


def write_tables(run: Run) -> None:
    """Write trials.csv, and players.csv where the workload reports on each player."""
    write_csv(run.trials, run.folder / "trials.csv")
    if run.player_outcomes:
        write_csv(run.players, run.folder / "players.csv")
