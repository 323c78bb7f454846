"""What a study varies: `[vary]` and `[[condition]]` as overrides of its settings, and as columns of its results."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, BeforeValidator

from laglab.units import NS_PER_MS, parse_duration_s

from ...emulator.config.findings import Key, Problem
from ...emulator.config.resolve import IMPAIRMENT_FIELDS
from ...emulator.link import DIRECTIONS, Link
from .masking import masked_setting
from .secret_words import MASK

MAX_CONDITIONS = 5000
MAX_VALUES = 1_000_000  # over all conditions, since each is checked and stored with all of its settings
PLAYER = re.compile(r"player([1-9][0-9]?)")
NETWORK_TABLES = ("link", "path", "access")
_TABLES = ("workload", "background", *NETWORK_TABLES)
_DELAY_KEYS = ("delay", "rtt", "matrix", "matrix_scale", "site", "server_site")
# For a link key, its column's suffix, and what turns its validated value into that unit.
_LINK_UNITS = {
    **dict.fromkeys(["rtt", "delay", "jitter", "trace_interval", "repeat"], ("_ms", 1 / NS_PER_MS)),
    **dict.fromkeys(["jitter_correlation", "queue_time"], ("_ms", 1 / NS_PER_MS)),
    **dict.fromkeys(["loss", "duplicate", "corrupt"], ("_pct", 100)),
    "rate": ("_kbps", 1e-3),
}

Setting = tuple[str, ...]  # a path from the top of the file, such as ("link", "down", "delay")
UNVARIED = "as set"  # the label of the one condition of a study that varies nothing


@dataclass(frozen=True)
class Override:
    """One level of one setting, and where the file gives it."""

    setting: Setting
    value: Any
    written_at: Key

    @property
    def masked_value(self) -> Any:
        """Its value without any secret. The mask has the level's number, so that labels stay distinct."""
        numbers = [str(part + 1) for part in self.written_at if isinstance(part, int)]
        return masked_setting(self.value, ("vary", *self.setting), mark=MASK + "".join(numbers))


@dataclass(frozen=True)
class Variant:
    """A condition as the file gives it, before it is validated."""

    overrides: Sequence[Override]
    name: str = ""

    @property
    def label(self) -> str:
        shown = [each for each in self.overrides if not self.name or each.written_at[0] == "vary"]
        words = [f"{dotted(each.setting)}={_as_text(each.masked_value)}" for each in shown]
        if self.name:
            words.insert(0, self.name)
        return ", ".join(words) if words else UNVARIED

    def applied_to(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """The file's tables that can be varied, with these overrides in place. It shares what they leave alone."""
        tables = {name: data[name] for name in _TABLES if isinstance(data.get(name), dict)}
        for override in self.overrides:
            table = tables
            for name in override.setting[:-1]:
                inner = table.get(name)
                table[name] = dict(inner) if isinstance(inner, dict) else {}
                table = table[name]
            table[override.setting[-1]] = override.value
        return tables

    def placed(self, problem: Problem, data: Mapping[str, Any]) -> Problem:
        """The problem, moved to the line of the override that caused it, if one did."""
        for override in self.overrides:
            inside = problem.key[: len(override.setting)] == override.setting
            on_the_way = problem.key == override.setting[: len(problem.key)] and value_at(data, problem.key) is None
            if inside or on_the_way:
                return replace(problem, key=override.written_at)
        return problem


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def value_at(holder: Any, path: Key) -> Any:
    """What lies at a path through tables and models, or None."""
    for name in path:
        holder = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, str(name), None)
    return holder


def values_by_key(holder: Any, at: Key = ()) -> dict[Key, Any]:
    """Each plain value within tables and lists, by its path."""
    if not isinstance(holder, Mapping | list):
        return {at: holder}
    items = holder.items() if isinstance(holder, Mapping) else enumerate(holder)
    return {key: value for name, item in items for key, value in values_by_key(item, (*at, name)).items()}


def levels_text(rtt_ms: float, factors: Mapping[str, Any]) -> str:
    """What tells a study's conditions apart, however its file spells and orders them."""
    return json.dumps({"rtt_ms": rtt_ms, **factors}, sort_keys=True)


def player_named(key: str) -> int | None:
    """The player whose own table a key of `[link]` is, as `player2` is. None for any other key."""
    found = PLAYER.fullmatch(key)
    return int(found[1]) if found else None


def player_of(setting: Setting) -> int | None:
    """The player whose own link a setting belongs to."""
    return player_named(setting[1]) if setting[0] == "link" else None


def is_delay(setting: Setting) -> bool:
    return setting[0] in NETWORK_TABLES and setting[-1] in _DELAY_KEYS


def setting_of(key: str) -> Setting:
    """The setting that a dotted key of `[vary]` names. A link's keys need no `link.` before them."""
    path = tuple(key.split("."))
    return path if path[0] in _TABLES and len(path) > 1 else ("link", *path)


def dotted(setting: Setting) -> str:
    """The inverse of `setting_of`."""
    return ".".join(setting[1:] if setting[0] == "link" else setting)


def overrides_in(table: Mapping[str, Any], at: Key, prefix: str = "") -> Iterator[Override]:
    """Each value in a table, however deep: TOML reads an unquoted dotted key as tables within tables."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from overrides_in(value, (*at, name), f"{prefix}{name}.")
        else:
            yield Override(setting_of(prefix + name), value, (*at, name))


def variants(vary: Mapping[str, Any], conditions: Sequence[Mapping[str, Any]]) -> tuple[list[Variant], list[Problem]]:
    """Each `[[condition]]`, crossed with every combination of the levels in `[vary]`."""
    problems = []
    factors = {}
    for leaf in overrides_in(vary, ("vary",)):
        if not isinstance(leaf.value, list) or not leaf.value:
            message = 'should be a list of levels, such as ["0ms", "100ms"]'
            problems.append(Problem(leaf.written_at, "bad-value", message))
        elif leaf.setting in factors:
            problems.append(Problem(leaf.written_at, "conflict", "this setting is varied twice"))
        elif leaf.setting == ("workload", "kind"):
            problems.append(Problem(leaf.written_at, "conflict", "a study has one kind of workload"))
        else:
            factors[leaf.setting] = [Override(leaf.setting, v, (*leaf.written_at, i)) for i, v in enumerate(leaf.value)]
    sets = []
    for index, table in enumerate(conditions):
        settings = {key: value for key, value in table.items() if key != "label"}
        leaves = list(overrides_in(settings, ("condition", index)))
        clashes = [leaf for leaf in leaves if leaf.setting in factors or leaf.setting == ("workload", "kind")]
        problems += [Problem(leaf.written_at, "conflict", "this is in [vary] too, or cannot vary") for leaf in clashes]
        sets.append(Variant([leaf for leaf in leaves if leaf not in clashes], str(table.get("label", ""))))
    count = max(1, len(sets)) * math.prod(map(len, factors.values()))
    if count > MAX_CONDITIONS:
        message = f"{count:,} conditions are more than the limit of {MAX_CONDITIONS:,}"
        return [], [*problems, Problem(("vary",), "too-large", message)]
    crossed = itertools.product(sets or [Variant([])], itertools.product(*factors.values()))
    return [Variant([*first.overrides, *rest], first.name) for first, rest in crossed], problems


def size_problems(data: Mapping[str, Any], conditions: int) -> list[Problem]:
    """Refuse a study whose conditions, each with its own copy of the file's tables, hold too many values in all."""
    counts = Counter(key[:2] for key in values_by_key(Variant([]).applied_to(data)))
    if conditions * counts.total() <= MAX_VALUES:
        return []
    ((largest, _),) = counts.most_common(1)
    message = (
        f"{conditions:,} conditions of {counts.total():,} values each are more than the limit of {MAX_VALUES:,}; "
        "shorten this, or split the study"
    )
    return [Problem(largest, "too-large", message)]


def _in_force(setting: Setting, links: Mapping[Key, Link]) -> Any:
    """The value of a link key that a condition does not set, or None where its two directions differ."""
    beneath = Link() if setting[0] == "access" else links[("link",)]
    link = links.get(setting[:2], beneath)
    name = setting[-1]
    if name == "rtt":
        return link.rtt_ms * NS_PER_MS
    timelines = [getattr(link, way) for way in DIRECTIONS if way in setting[-2:]] or [link.up, link.down]
    values = {getattr(timeline.steps[0], IMPAIRMENT_FIELDS.get(name, name), None) for timeline in timelines}
    if len(values) != 1:
        return None
    value = values.pop()
    if name == "queue_time" and value == 0:  # which stands for a queue that is not limited by time
        return None
    return value


def factor(setting: Setting, tables: Mapping[str, Any], links: Mapping[Key, Link], written: Any) -> tuple[str, Any]:
    """A setting's column and its value there, from the validated tables and what was written.

    `links` holds the link that each table gives, by the table's key.
    """
    holder = value_at(tables, setting[:-1])
    value = value_at(tables, setting)
    column = "_".join(setting[1:] if setting[0] in ("link", "workload") else setting)
    if setting[0] in NETWORK_TABLES and value is None:
        value = _in_force(setting, links)
    if setting[0] != "workload" and setting[-1] in _LINK_UNITS:
        suffix, scale = _LINK_UNITS[setting[-1]]
        if setting[-1] == "rate" and value == 0:
            return column + suffix, "unlimited"
        return column + suffix, "default" if value is None else round(value * scale, 9)
    field = type(holder).model_fields.get(setting[-1]) if isinstance(holder, BaseModel) else None
    # Only a plain `Seconds` gets a suffix. The manual promises that an optional one has none.
    if field and any(isinstance(each, BeforeValidator) and each.func is parse_duration_s for each in field.metadata):
        return column + "_s", value
    if isinstance(value, str | int | float):
        return column, value
    return column, "default" if written is None else json.dumps(written, default=str)
