"""Turning each combination of a study's levels into a condition, and finding what is wrong with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from laglab.errors import InputError

from ...emulator.config.advice import advice, idle_settings, placed_in
from ...emulator.config.findings import Key, Problem
from ...emulator.config.tomlfile import TomlFile
from ...emulator.config.validation import nearest, validate
from ...emulator.link import Link
from ..workloads.background import Background
from ..workloads.protocol import Workload
from ..workloads.registry import workload_class, workload_kinds
from .columns import PEOPLE_COLUMNS, RESERVED_COLUMNS
from .condition import Condition
from .factors import (
    Override,
    Setting,
    Variant,
    factor,
    value_at,
)
from .masking import secret_problems
from .mesh import Mesh
from .network_reader import NetworkReader
from .study_header import StudyHeader


def _workload(table: Mapping[str, Any]) -> tuple[Workload | None, list[Problem]]:
    kind = table.get("kind")
    try:
        model = workload_class(str(kind))
    except KeyError:
        start = "this key is needed" if kind is None else f"there is no workload {kind!r}"
        code = "missing-key" if kind is None else "bad-value"
        return None, [Problem(("kind",), code, f"{start}; {nearest(str(kind or ''), workload_kinds())}")]
    except InputError as error:
        return None, [Problem(("kind",), "bad-value", str(error))]
    return validate(model, table)


def _mesh_conflicts(mesh: Mesh, workload: Workload, background: Background | None) -> Iterator[Problem]:
    if workload.server_networks() or workload.reaches_this_machine():
        why = "lays out its own paths" if workload.server_networks() else "reaches this machine"
        yield Problem(("workload",), "conflict", f"this workload {why}, so it takes no matrix, [path] or [access]")
    if background and background.enabled and len({host.is_client for host in mesh.hosts}) < 2:
        message = "this goes between each host that has `run` and the first that has not, so it needs one of each"
        yield Problem(("background",), "conflict", message)


class ConditionReader:
    """Turns the variants of one file into conditions, and gathers their problems."""

    def __init__(self, file: TomlFile, varied: Sequence[Setting]) -> None:
        self._file = file
        self._varied = varied
        self._networks = NetworkReader(file.path.parent)
        self.traces = self._networks.resolver.traces
        self.problems: list[Problem] = []
        self.columns: dict[Setting, str] = {}

    def _report(self, variant: Variant, problems: Iterable[Problem], *under: str) -> None:
        self.problems += [variant.placed(problem.under(*under), self._file.data) for problem in problems]

    def condition(self, variant: Variant) -> Condition | None:
        """The variant's condition, or None if it has problems."""
        tables = variant.applied_to(self._file.data)
        problems_before = len(self.problems)
        workload, found = _workload(tables["workload"]) if "workload" in tables else (None, [])
        self._report(variant, found, "workload")
        clients = workload.client_count() if workload and not found else None
        background, found = validate(Background, tables["background"]) if "background" in tables else (None, [])
        self._report(variant, found, "background")
        named = workload.named_hosts() if workload and clients is not None else ()
        wiring, found = self._networks.read(tables, named, clients)
        self._report(variant, found)
        has_errors = any(problem.code != "doubtful-row" for problem in self.problems[problems_before:])
        if has_errors or not workload or not (clients or named):
            return None
        conflicts = list(_mesh_conflicts(wiring.mesh, workload, background)) if wiring.mesh else []
        if conflicts:
            self._report(variant, conflicts)
            return None
        self._report(variant, self.traces.warnings)
        self.traces.warnings.clear()
        doubts = workload.input_warnings(self._file.path.parent)
        self._report(variant, [Problem((), "doubtful-row", text) for text in doubts], "workload")
        valid = {"workload": workload, "background": background, **wiring.settings}
        return Condition(
            label=variant.label,
            workload=workload,
            links=wiring.links,
            background=background,
            factors=self._factors(valid, wiring.by_table, tables),
            tables=tables,
            mesh=wiring.mesh,
        )

    def _factors(
        self, valid: Mapping[str, Any], links: Mapping[Key, Link], written: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Each varied setting's value, by column. A workload's setting gives way where a column's name is taken."""
        values = {}
        for setting in sorted(self._varied, key=lambda setting: setting[0] == "workload"):
            column, value = factor(setting, valid, links, value_at(written, setting))
            if setting[0] == "workload" and column in {*RESERVED_COLUMNS, *PEOPLE_COLUMNS, *values}:
                column = f"workload_{column}"
            self.columns[setting] = column
            values[column] = value
        in_written_order = [self.columns[setting] for setting in self._varied]
        return {column: values[column] for column in in_written_order if column != "rtt_ms"}

    def level(self, variant: Variant, override: Override) -> Any:
        """The value that a factor's column would have with this override, or None if it is no valid level."""
        before = len(self.problems)
        others = [each for each in variant.overrides if each.setting != override.setting]
        condition = self.condition(Variant([*others, override]))
        del self.problems[before:]
        return condition.factors[self.columns[override.setting]] if condition else None

    def examine_workloads(self, pairs: Sequence[tuple[Variant, Condition]]) -> None:
        """Add each workload's own problems. A setting has an effect if it has one in any condition."""
        found = [list(condition.workload.setting_problems()) for _, condition in pairs]
        everywhere = set.intersection(*map(set, found))
        for (variant, _), problems in zip(pairs, found, strict=True):
            self._report(variant, [p for p in problems if p.code != "no-effect" or p in everywhere], "workload")
        for variant, condition in pairs:
            self._report(variant, secret_problems(condition.workload.model_dump(mode="json")), "workload")

    def examine_links(self, pairs: Sequence[tuple[Variant, Condition]], head: StudyHeader) -> None:
        """Add the problems of links that are valid, but will not deliver what they seem to ask."""

        def report(variant: Variant, condition: Condition, problems: Iterable[Problem]) -> None:
            self._report(variant, placed_in(condition.link_table, problems), "link")

        said = set()
        for variant, condition in pairs:
            for link in condition.distinct_links:
                # One warning of a kind is enough for a study, where it may hold for many conditions.
                fresh = [p for p in advice(link, head.testbed.engine, head.packets_per_second) if p.code not in said]
                said.update(problem.code for problem in fresh if problem.code != "engine-limit")
                report(variant, condition, fresh)
        report(*pairs[0], idle_settings([link for _, condition in pairs for link in condition.distinct_links]))
