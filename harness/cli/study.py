"""`laglab init`, `plan` and `studies`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from laglab.errors import InputError
from laglab.imports import quick_imports
from laglab.wording import counted

from .options import Lanes, StudyName
from .output import JsonFlag, note, say, say_json, say_table, warn

if TYPE_CHECKING:
    from ...experiments.study.study import Study
    from ..store.record import ConditionRecord

app = typer.Typer()
_MOST_LINKS_SHOWN = 30


def load(name: str) -> "Study":
    """Load a study, and print its warnings."""
    with quick_imports():
        from ...experiments.study.study import load_study

    study = load_study(name)
    for finding in study.warnings:
        note(str(finding))
    return study


def rough_duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


@app.command()
def init(
    path: Annotated[Path, typer.Argument(metavar="[FILE]", help="The study file to write.")] = Path("study.toml"),
    based_on: Annotated[str | None, typer.Option("--from", help="A shipped study to copy, or a run to repeat.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Start a study file."""
    from ...experiments.study.shipped import is_folder, start_study

    if not path.suffix:
        path = path.parent / f"{path.name}.toml"
    if based_on and is_folder(based_on):
        from ..run.repeating import repeat_study

        warn(*repeat_study(path, based_on))
    else:
        start_study(path, based_on)
    if as_json:
        say_json({"path": path})
    else:
        say(f"Wrote {path}. Next: laglab plan {path}")


def _plan_people(study: "Study", participants: int | None, as_json: bool) -> None:
    from ..sessions.preview import preview

    seen = preview(study, participants)
    warn(*seen.imbalances)
    if as_json:
        say_json(asdict(seen))
        return
    say_table(["condition", "label"], enumerate((condition.label for condition in study.conditions), 1))
    blocks: dict[str, dict[int, list[str]]] = {}  # by party and block: who sits where, and the conditions in order
    for trial in seen.trials:
        party = "+".join(sorted(trial.players))
        block = blocks.setdefault(party, {}).setdefault(trial.block, [])
        if not block and trial.block and len(trial.players) > 1:
            block.append(f"({', '.join(trial.players)})")
        block.append(str(trial.condition))
    say()
    if blocks:
        numbers = next(iter(blocks.values()))  # every party has the same blocks
        header = [f"block {number}" if number else "practice" for number in numbers]
        rows = [[party, *map(" ".join, own.values())] for party, own in blocks.items()]
        say_table(["participants", *header], rows)
    length = f", about {rough_duration(seen.play_s)} of play" if seen.play_s else ""
    verdict = "" if seen.imbalances else " The order is balanced."
    if study.session and study.session.staircase:
        verdict = " Each comparison is two trials, and the staircase chooses its level from the answers so far."
    say(f"\nParticipants: {seen.participants}. Trials each: {seen.trials_each}{length}.{verdict}")


def _say_network(number: int, record: "ConditionRecord") -> None:
    hosts = [f"{name} ({site})" if site else name for name, site in record.sites.items()]
    say(f"Condition {number}, {record.label}: {counted(len(hosts), 'host')}, {', '.join(hosts)}")
    shown = record.links[:_MOST_LINKS_SHOWN]
    say_table(["link", "rtt_ms", "settings"], [(link.name, f"{link.rtt_ms:g}", link.link) for link in shown])
    if len(shown) < len(record.links):
        say(f"And {len(record.links) - len(shown)} more, which --json lists. In all: {record.link}")
    say(f"Its rtt_ms is {record.axis}.\n")


@app.command()
def plan(
    name: StudyName,
    lanes: Lanes = None,
    participants: Annotated[int | None, typer.Option(min=1, help="With people: how many, if not as planned.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a study's trials in order, how long they will take, and how much disk."""
    with quick_imports():
        from ..run.describe import condition_record
        from ..run.disk import disk_bytes, format_size
        from ..run.plan import plan_study

    study = load(name)
    if participants and not study.session:
        raise InputError(f"--participants is for a study with people, and {study.path} has no [session] table")
    if study.settings.seed is None:
        warn("the study has no seed, so a run will draw another order")
    if study.session:
        _plan_people(study, participants, as_json)
        return
    planned = plan_study(study, lanes=lanes)
    disk = disk_bytes(planned, planned.trials)
    labels = [study.conditions[trial.condition - 1].label for trial in planned.trials]
    records = list(map(condition_record, study.conditions))
    if as_json:
        networks = {"networks": [record.as_json() for record in records]}
        trials = [{**asdict(trial), "label": label} for trial, label in zip(planned.trials, labels, strict=True)]
        head = {"name": study.name, "seed": planned.seed, "lanes": planned.lanes, "duration_s": planned.duration_s}
        say_json({**head, "disk_bytes": disk, "conditions": len(study.conditions), "trials": trials, **networks})
        return
    for number, record in enumerate(records, 1):
        if record.links:
            _say_network(number, record)
    rows = [
        (trial.trial, trial.block, f"{trial.rtt_ms:g}", trial.condition, label)
        for trial, label in zip(planned.trials, labels, strict=True)
    ]
    say_table(["trial", "block", "rtt_ms", "condition", "label"], rows)
    length = f"about {rough_duration(planned.duration_s)}" if planned.duration_s else "as long as the workload takes"
    size = f"{counted(len(rows), 'trial')} of {counted(len(study.conditions), 'condition')}"
    say(f"\n{size}, {planned.lanes} at once: {length}.")
    if disk:
        say(f"Their captures will take up to about {format_size(disk)}, if each fills its link until its time is up.")


@app.command()
def studies(as_json: JsonFlag = False) -> None:
    """List the shipped studies."""
    from ...experiments.study.shipped import shipped_studies

    found = shipped_studies()
    if as_json:
        say_json({"studies": [{"name": name, "description": text} for name, text in found.items()]})
        return
    say_table(["study", "what it measures"], found.items())
