"""One critical path as sentences, a folded list of its rounds, and a waterfall."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from laglab.units import significant
from laglab.wording import counted

from ....captures.rounds.rounds import PACING, CriticalPath, Repeat, Round
from ....captures.rounds.waits import RoundKind
from ..page import Notice, Part, Picture, ResultPage, Section, Verbatim

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLE = "Round trips"
STEADY = "This is a steady stream, as in a game: it sends by a clock and waits for no round trips, so it gets no count."
_MOST_LINES = 60
_LEAST_UNEXPLAINED = 0.5  # round trips
_TO_A_SERVER = (RoundKind.DNS, RoundKind.TCP_HANDSHAKE, RoundKind.QUIC_HANDSHAKE)


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _sizes(counts: Sequence[int]) -> str:
    least, most = _size(min(counts)), _size(max(counts))
    if least != most:
        return f"{least} to {most}"
    return f"{most} each" if len(counts) > 1 else most


def _detail(alike: Sequence[Round], *, names_server: bool) -> str:
    """What rounds that are folded into one line have in common."""
    first = alike[0]
    details = [first.server] if names_server or first.kind in _TO_A_SERVER else []
    if first.words:
        is_same = all(each.words == first.words for each in alike)
        details.append(first.words if is_same else f"{first.words} and the like")
    sizes = [each.sent_bytes + each.received_bytes for each in alike]
    if any(sizes) and first.kind not in (*_TO_A_SERVER, RoundKind.TLS_HANDSHAKE):
        details.append(_sizes(sizes))
    return ", ".join(details)


def _rows(path: CriticalPath, repeat: Repeat, *, names_server: bool) -> Iterator[tuple[str, str, str]]:
    """The numbers, name and detail of each line of a repeat."""
    rounds = path.rounds[repeat.first - 1 : repeat.last]
    steps = [rounds[step :: repeat.period] for step in range(repeat.period)]
    lines = [(alike[0].name, _detail(alike, names_server=names_server)) for alike in steps]
    numbers, times = f"{repeat.first} to {repeat.last}", f"{repeat.times:,} times"
    if repeat.times == 1:
        yield str(repeat.first), *lines[0]
    elif repeat.period == 1:
        name, detail = lines[0]
        yield numbers, name, f"{times}: {detail}" if detail else times
    else:
        yield numbers, f"these {repeat.period}, in turn", times
        for name, detail in lines:
            yield "", f"  {name}", detail


def _pacing_row(path: CriticalPath) -> tuple[str, str, str]:
    first, *others = path.paced
    where = f"after round {first.after_round}"
    if others:
        where = f"{len(path.paced):,} times, from round {first.after_round} on"
    return f"+{path.paced_round_trips:.1f}", PACING, where


def round_lines(path: CriticalPath) -> list[str]:
    """The rounds in order, with repeats folded, and then what pacing adds."""
    names_server = len({each.server for each in path.rounds if each.kind is not RoundKind.DNS}) > 1
    rows = []
    for repeat in path.repeats():
        if len(rows) >= _MOST_LINES:
            rows.append((f"{repeat.first} to {len(path.rounds)}", "and so on", ""))
            break
        rows += _rows(path, repeat, names_server=names_server)
    if path.paced:
        rows.append(_pacing_row(path))
    numbers_width, name_width = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"  {numbers:>{numbers_width}}  {name:<{name_width}}  {detail}".rstrip() for numbers, name, detail in rows]


def _stalls(path: CriticalPath) -> list[Notice]:
    stalls = sum(each.kind is RoundKind.NAGLE_STALL for each in path.rounds)
    if not stalls:
        return []
    return [
        Notice(
            f"Nagle's algorithm held data back until a delayed ACK came, {counted(stalls, 'time')}. Each stall costs "
            "a round trip and 40 ms or more. Write each message in one call, or set TCP_NODELAY."
        )
    ]


def path_parts(path: CriticalPath, figure_name: str = "waterfall") -> list[Part]:
    """The count, its rounds and its waterfall."""
    if path.round_trips is None:
        return [STEADY]
    if not path.rounds:
        return ["It waits for no round trips."]

    def draw() -> "Figure":
        from ....analysis.figures.waterfall import waterfall_figure  # a terminal needs no matplotlib

        return waterfall_figure(path)

    in_turn = ", one after another" if path.round_trips > 1 else ""
    if path.paced:
        in_turn += f", and {path.paced_round_trips:.1f} more while the sender paces its data"
    caption = (
        "A row for each connection, or for the 30 that matter most. Coloured bars are the round trips on the critical "
        "path. A bar lasts until its answer begins to arrive, so it includes the time that the server took to begin, "
        "as in waiting for other hosts. A gap is the rest of an answer arriving, or time that the client took."
    )
    if path.paced:
        caption += " In paced sending, the sender has data ready and spreads it over a part of the round trip."
    return [
        f"It waits for {counted(path.round_trips, 'round trip')}{in_turn}:",
        Verbatim("\n".join(round_lines(path))),
        *_stalls(path),
        Picture(figure_name, draw, caption),
    ]


def _unexplained_spacing(path: CriticalPath) -> list[str]:
    round_trips = sum(each.round_trips for each in path.spacings if not each.is_paced)
    if path.rtt_ms is None or round_trips < _LEAST_UNEXPLAINED:
        return []
    return [
        f"Full packets also come at intervals for {significant(round_trips * path.rtt_ms, 2):,.0f} ms. The cause may "
        "be the link's rate, a timer, or pacing, which alone grows with the round trip. A sweep can tell."
    ]


def capture_parts(path: CriticalPath) -> list[Part]:
    """The same, after what was found from the capture."""
    if path.rtt_ms is None:
        return path_parts(path)
    client = " and ".join(path.client)
    found = f"The client is {client}, and its round trip is {significant(path.rtt_ms, 3):g} ms."
    return [found, *path_parts(path), *_unexplained_spacing(path)]


def rounds_page(path: CriticalPath) -> ResultPage:
    return ResultPage(TITLE, [Section("The critical path", [*map(Notice, path.warnings), *capture_parts(path)])])
