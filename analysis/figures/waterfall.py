"""The waterfall: a row for each connection, with the critical path marked."""

from collections import Counter

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...captures.rounds.rounds import NAMES, PACING, CriticalPath
from ...captures.rounds.waits import RoundKind
from .style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, drawing, label

_MOST_ROWS = 30
_FAINT = "#d0d0d0"
_PACED_HATCH = "||"
_FILLS = {
    RoundKind.DNS: (GREEN, ""),
    RoundKind.TCP_HANDSHAKE: (ORANGE, ""),
    RoundKind.QUIC_HANDSHAKE: (PINK, "//"),
    RoundKind.TLS_HANDSHAKE: (PINK, ""),
    RoundKind.REQUEST: (BLUE, ""),
    RoundKind.SLOW_START: (SKY, ""),
    RoundKind.WINDOW: (SKY, "//"),
    RoundKind.RETRANSMISSION: (BLACK, ""),
    RoundKind.NAGLE: (RED, "//"),
    RoundKind.NAGLE_STALL: (RED, ""),
}


def _shown(path: CriticalPath) -> list[int]:
    """The connections that get a row: those with the most rounds on the path, and then the earliest."""
    rounds = Counter(each.connection for each in path.rounds)
    return sorted(sorted(range(len(path.connections)), key=lambda number: -rounds[number])[:_MOST_ROWS])


def waterfall_figure(path: CriticalPath) -> Figure:
    rows = {number: row for row, number in enumerate(_shown(path))}
    end_ms = max(path.connections[number].end_ms for number in rows)
    with drawing(size=(8, 1.7 + 0.28 * len(rows))) as (figure, axes):
        for number, row in rows.items():
            connection = path.connections[number]
            axes.hlines(row, connection.start_ms, connection.end_ms, color=GREY, linewidth=1, zorder=1)
            spans = [(start, end - start) for start, end in connection.waits_ms]
            axes.broken_barh(spans, (row - 0.2, 0.4), facecolor=_FAINT, edgecolor="white", linewidth=0.5)
        drawn = [(place, each) for place, each in enumerate(path.rounds, 1) if each.connection in rows]
        edge = 0.8 if len(drawn) <= 150 else 0
        for kind, row in {(each.kind, rows[each.connection]): None for _, each in drawn}:
            own = [each for _, each in drawn if each.kind is kind and rows[each.connection] == row]
            colour, hatch = _FILLS[kind]
            spans = [(each.start_ms, each.end_ms - each.start_ms) for each in own]
            axes.broken_barh(spans, (row - 0.36, 0.72), facecolor=colour, hatch=hatch, edgecolor="white", lw=edge)
        for number in {each.connection for each in path.paced} & set(rows):
            spans = [(each.start_ms, each.end_ms - each.start_ms) for each in path.paced if each.connection == number]
            axes.broken_barh(
                spans, (rows[number] - 0.36, 0.72), facecolor=GREY, hatch=_PACED_HATCH, edgecolor="white", lw=edge
            )
        for place, each in drawn:
            if each.end_ms - each.start_ms > end_ms * (len(str(place)) + 1) / 70:  # its number fits
                middle_ms = (each.start_ms + each.end_ms) / 2
                axes.text(middle_ms, rows[each.connection], place, color="white", size=9, ha="center", va="center")
        names = [label(f"{path.connections[number].protocol} {path.connections[number].server}") for number in rows]
        axes.set_yticks(range(len(rows)), names, fontsize=9)
        axes.set(xlabel="Time (ms)", ylim=(len(rows) - 0.4, -0.6), xlim=(0, end_ms or 1))
        axes.grid(axis="y", visible=False)
        keys = [
            Patch(facecolor=_FILLS[kind][0], hatch=_FILLS[kind][1], edgecolor="white", label=NAMES[kind])
            for kind in dict.fromkeys(each.kind for _, each in drawn)
        ]
        if path.paced:
            paced = f"{PACING}, {path.paced_round_trips:.1f} round trips"
            keys.append(Patch(facecolor=GREY, hatch=_PACED_HATCH, edgecolor="white", label=paced))
        if sum(len(path.connections[number].waits_ms) for number in rows) > len(drawn):
            keys.append(Patch(facecolor=_FAINT, label="off the critical path"))
        figure.legend(handles=keys, loc="outside lower center", ncols=4)
    return figure
