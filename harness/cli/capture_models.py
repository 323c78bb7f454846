"""`laglab capture model` and `replay`."""

import io
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...emulator.errors import InputError, RunError
from . import capture_options as shared
from .destinations import check_files_out, new_run_folder
from .options import NewRunFolder, Seed, seconds
from .output import JsonFlag, note, say, say_json, say_table, warn

if TYPE_CHECKING:
    from ...captures.model import TrafficModel

Source = Annotated[Path, typer.Argument(metavar="FILE", help="A capture, or a traffic model.")]
ToPlayers = Annotated[int | None, typer.Option(min=1, help="Extrapolate server-to-client sizes to this many players.")]


def model(
    source: Source,
    out: Annotated[Path | None, typer.Option(help="Write the model here, as JSON.")] = None,
    players: Annotated[int | None, typer.Option(min=1, max=1024, help="How many played in the capture.")] = None,
    to_players: ToPlayers = None,
    other: Annotated[
        Path | None, typer.Option("--with", help="A model of a game of another size, to add up with.")
    ] = None,
    fixed_bytes: Annotated[int, typer.Option(min=0, help="Payload bytes that do not grow with players.")] = 0,
    synthetic: Annotated[Path | None, typer.Option(help="Write a synthetic capture here, as pcap.")] = None,
    duration: Annotated[str, typer.Option(help="Of the synthetic capture.")] = "60s",
    seed: Seed = 0,
    figure: Annotated[Path | None, typer.Option(help="Draw the sizes here: .png, .svg or .pdf.")] = None,
    client: shared.Client = None,
    server: shared.Server = None,
    port: shared.Port = None,
    start: shared.Start = None,
    end: shared.End = None,
    display_filter: shared.DisplayFilter = None,
    idle: shared.Idle = "1s",
    as_json: JsonFlag = False,
) -> None:
    """Fit a traffic model to a capture's busiest connection, extrapolate it, or generate a capture from it."""
    from ...analysis.tables import write_atomically
    from ...captures.characterise import characterise_capture
    from ...captures.model import extrapolate, fit_model, is_model_file, load_model
    from ...captures.schedule import draw_schedule

    check_files_out([out, synthetic, figure], [source, other])
    if (other or fixed_bytes) and not to_players:
        raise InputError("--with and --fixed-bytes are for extrapolating; give --to-players")
    if is_model_file(source):
        if any((client, server, port, start, end, display_filter)):
            raise InputError(f"{source} is a model, so there are no packets to choose among")
        measured = load_model(source)
        if players and measured.players not in (None, players):
            raise InputError(f"{source} is a model of {measured.players} players; --to-players extrapolates it")
        measured = measured.model_copy(update={"players": players or measured.players})
    else:
        chosen, idle_s = shared.selection(client, server, port, start, end, True), seconds("--idle", idle) or 0
        with shared.watching() as watch:
            traffic = characterise_capture(
                source, chosen, idle_s=idle_s, display_filter=display_filter, progress=watch(str(source))
            )
        for warning in traffic.warnings:
            warn(warning)
        measured = fit_model(traffic, players)
    models = [measured, *([load_model(other)] if other else [])]
    if to_players:
        models.append(extrapolate(measured, to_players, other=models[1] if other else None, fixed_bytes=fixed_bytes))
    result = models[-1]
    schedule = draw_schedule(result, seconds("--duration", duration) or 0, seed) if synthetic else None
    if figure:
        from ...analysis.figures.style import save_figure
        from ...analysis.figures.traffic import model_sizes

        save_figure(model_sizes(models), figure)
        note(f"Wrote {figure}")
    if synthetic and schedule:
        from ...captures.synthetic import write_synthetic

        write_synthetic(schedule, content := io.BytesIO())
        write_atomically(synthetic, content.getvalue())
        note(f"Wrote {synthetic}: generated traffic, not a recording")
    if out:
        write_atomically(out, result.to_json())
        note(f"Wrote {out}")
    say_json(result.model_dump()) if as_json else _say_model(result)


def _say_model(model: "TrafficModel") -> None:
    from ..traffic.tables import number

    players = f", {model.players} players" if model.players else ""
    parts = f", extrapolated as {' + '.join(map(str, model.extrapolated_from))}" if model.extrapolated_from else ""
    say(f"Model of {model.source or 'traffic'}: {model.protocol} port {model.port}{players}{parts}")
    rows = [
        (
            way,
            *map(
                number,
                (flow.fitted_packets, *flow.payload_mean_and_sd(), sum(flow.gaps_ms) / len(flow.gaps_ms), flow.tick_ms),
            ),
        )
        for way, flow in model.flows().items()
    ]
    say_table(["way", "packets fitted", "payload bytes: mean", "sd", "mean gap ms", "tick ms"], rows)


def replay(
    source: Source,
    out: NewRunFolder = None,
    duration: Annotated[str | None, typer.Option(help="By default 10s of a model, or all of a capture.")] = None,
    rtt: Annotated[str | None, typer.Option(help="The link's added round trip, such as 100ms.")] = None,
    jitter: Annotated[str | None, typer.Option(help="Its jitter each way, such as 5ms.")] = None,
    loss: Annotated[str | None, typer.Option(help="Its loss each way, such as 1%.")] = None,
    rate: Annotated[str | None, typer.Option(help="Its rate each way, such as 128kbit/s.")] = None,
    to_players: ToPlayers = None,
    client: shared.Client = None,
    port: shared.Port = None,
    seed: Annotated[int | None, typer.Option(min=0, help="By default, one is drawn and stored.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a model's or a capture's times and sizes across the local testbed, never to the addresses in the file."""
    from ..report import write_report
    from ..traffic.replay import replay as run_replay
    from ..traffic.tables import number

    settings = {"duration": duration, "players": to_players, "client": client, "port": port}
    link = {"rtt": rtt, "jitter": jitter, "loss": loss, "rate": rate}
    out = out or new_run_folder("replay")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run = run_replay(source, out, {k: v for k, v in settings.items() if v}, {k: v for k, v in link.items() if v}, seed)
    attempt = run.last_attempts[1]
    if attempt.status == "failed":
        raise RunError(f"the replay failed: {attempt.reason} (see {out / attempt.folder})")
    if not attempt.faithful:
        warn(f"the trial was unfaithful: {attempt.reason}")
    paths = {
        "report": write_report(out).path,
        **{f"{end}_capture": out / attempt.folder / f"{end}.pcap" for end in ("server", "client")},
    }
    numbers = {"delivered_rtt_ms": run.trials["delivered_rtt_ms"].iloc[0], **attempt.outcomes}
    if as_json:
        say_json({"faithful": attempt.faithful, **numbers, "folder": out, **paths})
    else:
        say_table(["result", "value"], [*((name, number(value)) for name, value in numbers.items()), *paths.items()])
    raise typer.Exit(int(not attempt.faithful))
