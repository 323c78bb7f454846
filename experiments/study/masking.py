"""Keeping a study's secrets, and the values of its `env` tables, out of what is made to be shared.

It goes by the shape of the settings and by no workload's own keys: any table named `env`, and any list of words.
"""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...emulator.config.findings import Key, Problem
from ...emulator.config.keylines import statements
from ..workloads.placeholders import NAME, as_text, environment, environment_names
from .secret_words import MASK, is_reference, is_secret_name, secrets_in_command, secrets_in_text

_SETTINGS_TABLES = ("workload", "vary", "condition")  # those of a study file that may set a workload's keys
# Any text may hold a shorter value by chance, so that is masked only where the study gives it.
_SHORTEST_SECRET = 4
_DISTINCTIVE = 8  # characters, from which a value is masked even within a word, or if it is only one of env
_OPENING = 20  # characters by which a long value is known where a message has cut it short


def _names(key: Key) -> list[str]:
    """The names in a key, without its indices. One under `[vary]` has several, with dots between."""
    return [name for part in key if isinstance(part, str) for name in part.split(".")]


def _is_command(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _leaves(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    """Each command and each plain value, with its key."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _leaves(item, (*key, name))
    elif isinstance(value, list) and (_is_assigned(key) or not _is_command(value)):
        for index, item in enumerate(value):
            yield from _leaves(item, (*key, index))
    elif value is not None:
        yield key, value


def _is_in(table: str, key: Key) -> bool:
    return _names(key)[-2:-1] == [table]


def _is_assigned(key: Key) -> bool:
    """Whether the key's last name is one that the user chose, and not a setting of LagLab's."""
    return _is_in("env", key) or _is_in("variables", key)


def _given_as_secret(key: Key, leaf: Any) -> list[str]:
    """The secrets in a command or a plain value, and the references that stand in a secret's place."""
    if _is_command(leaf):
        return list(secrets_in_command(leaf))
    if _is_assigned(key) and is_secret_name(_names(key)[-1]) and not isinstance(leaf, bool):
        return [str(leaf)]
    return list(secrets_in_text(leaf)) if isinstance(leaf, str) else []


def _written_secrets(workload: Mapping[str, Any]) -> Iterator[tuple[Key, str]]:
    """Each secret that a workload's settings spell out, with its key. A variable in a secret's place is one too."""
    leaves = list(_leaves(workload, ()))
    given = [(key, value) for key, leaf in leaves for value in _given_as_secret(key, leaf)]
    for key, leaf in leaves:
        if given and _is_in("variables", key) and any(f"{{{key[-1]}}}" in value for _, value in given):
            given.append((key, as_text(leaf)))
    yield from ((key, value) for key, value in given if value and not is_reference(value))


def secret_problems(workload: Mapping[str, Any]) -> Iterator[Problem]:
    """A warning for each setting that spells out a secret."""
    advice = "write {env.NAME} in its place, and set NAME in your environment"
    if workload.get("placeholders") is False:
        advice = f"remove `placeholders = false`, {advice}"
    for key in dict.fromkeys(key for key, _ in _written_secrets(workload)):
        message = "this seems to hold a secret. Reports mask it, but a run folder keeps the study file as it is"
        yield Problem(key, "secret-in-file", f"{message}; {advice}")


def _pattern_of(value: str) -> str:
    """Matches a value that is no part of a longer word, also as JSON spells it."""
    spellings = [value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]]
    whole = "|".join(map(re.escape, spellings))
    if len(value) >= _DISTINCTIVE:
        return whole
    return rf"(?:(?<![^\W_])|(?<=-p))(?:{whole})(?![^\W_])"  # -p is mysql's flag, which takes no space


def _parts_of(value: str) -> Iterator[str]:
    """Patterns for what is left of a long value where a message quotes lines, and cuts each short."""
    for line in map(str.strip, value.splitlines()):
        if len(line) > _OPENING:
            yield rf"{re.escape(line)}|{re.escape(line[:_OPENING])}\S*"


def _replaced(text: str, marks: Mapping[str, str]) -> str:
    """The text with a mark in place of each of these values. The longest go first, since one may hold another."""
    for value in sorted(marks, key=len, reverse=True):
        text = re.sub(_pattern_of(value), marks[value], text)
    for value, mark in marks.items():  # only now, since two tokens may begin alike
        for pattern in _parts_of(value):
            text = re.sub(pattern, mark, text)
    return text


def _without(text: str, values: Iterable[str], mark: str = MASK) -> str:
    return _replaced(text, {value: mark for value in values if value and not is_reference(value)})


def masked_text(text: str) -> str:
    """Text of no known study, with a mask for whatever it gives under a secret's name."""
    return _without(text, secrets_in_text(text))


def masked_setting(value: Any, key: Key, *, mark: str = MASK, known: Iterable[str] = ()) -> Any:
    """A setting's value without its secrets, or those that are `known`. Under `workload`, `env` is masked whole."""
    if isinstance(value, Mapping):
        return {name: masked_setting(item, (*key, name), mark=mark, known=known) for name, item in value.items()}
    if isinstance(value, list) and (_is_assigned(key) or not _is_command(value)):
        return [masked_setting(item, key, mark=mark, known=known) for item in value]
    if value is None:
        return None
    secrets = [*_given_as_secret(key, value), *known]
    if isinstance(value, list):
        return [_without(word, secrets, mark) for word in value]
    is_env = key[0] == "workload" and _is_in("env", key)
    if (is_env or str(value) in secrets) and not is_reference(str(value)):
        return mark
    return _without(value, secrets, mark) if isinstance(value, str) else value


def _as_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        names = [name if NAME.fullmatch(name) else _as_toml(name) for name in value]
        pairs = [f"{name} = {_as_toml(item)}" for name, item in zip(names, value.values(), strict=True)]
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _masked_comments(source: str) -> str:
    """A line that was commented out may hold an earlier secret. Prose is left alone, unless it looks like a setting."""

    def masked(comment: re.Match[str]) -> str:
        if not re.search("=|--", comment[0]):
            return comment[0]
        return _without(comment[0], secrets_in_text(comment[0].replace(" = ", "=")))

    return re.sub(r"(?<!\S)#.*", masked, source)


@dataclass(frozen=True)
class StudyMask:
    """Masks what one study's workloads must not show."""

    workloads: list[Mapping[str, Any]]  # the settings of each condition's

    @cached_property
    def _secrets(self) -> list[str]:
        found = (value for workload in self.workloads for _, value in _written_secrets(workload))
        return [value for value in dict.fromkeys(found) if len(value) >= _SHORTEST_SECRET]

    @cached_property
    def _leaves(self) -> list[tuple[Key, Any]]:
        return [each for workload in self.workloads for each in _leaves(workload, ())]

    @cached_property
    def _hidden(self) -> set[str]:
        env_values = [str(leaf) for key, leaf in self._leaves if _is_in("env", key)]
        return {*self._secrets, *(value for value in env_values if len(value) >= _DISTINCTIVE)}

    def text(self, text: str) -> str:
        """Mask free text, such as what a program printed as it failed."""
        return _without(text, self._hidden) if text else text

    def text_of_trial(self, text: str) -> str:
        """As `text`, and with `{env.NAME}` back in place of its value."""
        names = environment_names(str(leaf) for _, leaf in self._leaves)
        marks = {environment().get(name, ""): f"{{env.{name}}}" for name in names}
        return self.text(_replaced(text, {value: marks[value] for value in marks if len(value) >= _SHORTEST_SECRET}))

    def level(self, name: str, level: Any) -> Any:
        """Mask a factor's level, or a condition's label. Its secrets are numbered, so that levels stay distinct."""
        if not self._secrets or not any(secrets_in_text(f"{name}={level}")):
            return level
        marks = {value: f"{MASK}{number}" for number, value in enumerate(self._secrets, 1)}
        return _replaced(str(level), marks)

    def setting(self, value: Any, key: Key) -> Any:
        # A secret that is given elsewhere is looked for only where the user names things: a password may be "command".
        if isinstance(value, Mapping):
            return {name: self.setting(item, (*key, name)) for name, item in value.items()}
        is_users = _is_assigned(key) or isinstance(value, list)
        return masked_setting(value, key, known=self._secrets if is_users else ())

    def study_file(self, source: str) -> str:
        """Mask a study file's text. Only a value that holds something to mask is rewritten."""
        pieces = []
        copied_to = 0
        for statement in statements(source):
            if statement.is_table or statement.key[0] not in _SETTINGS_TABLES:
                continue
            value = tomllib.loads(f"x ={source[statement.start : statement.end]}\n")["x"]
            masked = self.setting(value, statement.key)
            if masked != value:
                pieces += [source[copied_to : statement.start], " ", _as_toml(masked)]
                copied_to = statement.end
        text = "".join([*pieces, source[copied_to:]])
        return _without(_masked_comments(text), (value for value in self._secrets if len(value) >= _DISTINCTIVE))
