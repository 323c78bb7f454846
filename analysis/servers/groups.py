"""Tables of which player is in which group."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ...emulator.errors import InputError
from ..tables import read_table, write_csv
from .matching import Group
from .observations import names_in


def read_groups(path: Path | str) -> dict[str, str]:
    """Each player's group. A player with an empty cell has none."""
    table, groups = read_table(path, wanted=["player", "group"]), {}
    for player, group in zip(names_in(table, table.column("player")), table.text(table.column("group")), strict=True):
        if group and groups.setdefault(player, group) != group:
            raise InputError(f"{path}: {player!r} is in both {groups[player]!r} and {group!r}")
    return groups


def write_groups(groups: Sequence[Group], path: Path | str) -> None:
    rows = [(player, group.name, group.diameter_ms) for group in groups for player in group.players]
    write_csv(pd.DataFrame(rows, columns=["player", "group", "diameter_ms"]), path)
