"""Replaying a model or a capture without a study file of one's own."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...emulator.errors import InputError
from ...emulator.linkfile import make_link
from ...emulator.validation import validate
from ...experiments.replay.workload import Replay
from ..results import Run
from ..runner import run_study


def replay(source: Path, out: Path, settings: Mapping[str, Any], link: Mapping[str, str], seed: int | None) -> Run:
    """Run one trial of the `replay` workload with these `settings`, across a link of these keys."""
    table = {"kind": "replay", "source": str(source.absolute()), **settings}
    workload, problems = validate(Replay, table)
    if workload is None:
        raise InputError(f"--{problems[0].key[0]}: {problems[0].message}")
    make_link(**dict[str, Any](link))
    workload.schedule(Path(), 0)  # so that a bad source is refused in its own words
    head = {"name": f"Replay of {source.name}", **({} if seed is None else {"seed": seed})}
    tables = {"": head, "[workload]": table, "[link]": link, "[design]": {"repeats": 1}}
    lines = [line for name, keys in tables.items() for line in (name, *(f"{k} = {_toml(v)}" for k, v in keys.items()))]
    with tempfile.TemporaryDirectory(prefix="laglab-") as folder:
        study = Path(folder, "replay.toml")
        study.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return run_study(study, out)


def _toml(value: str | int) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
