"""A survey's numbers for programs: JSON, and tables as CSV or Parquet."""

import io
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from ...captures.delay import Delays
from ...captures.probes import Probes
from ...captures.records import NO_TIME
from ...captures.traffic_json import traffic_json
from ...emulator.errors import InputError
from .survey import Survey, Surveyed

TABLE_FORMATS = ("csv", "parquet")
_MANY_ROWS = 20_000
_HARMLESS_TEXT = r"([\w./:][\w ./:,-]*)?"


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(str(table.to_json(orient="records", double_precision=9)))


def _probes_json(probes: Probes) -> dict[str, Any]:
    head = {name: getattr(probes, name) for name in ("server", "port", "timezone", "other_packets")}
    shares = {row.pop("kind"): row for row in records(probes.shares)}
    return head | shares | {"hours": records(probes.hours), "week": records(probes.week)}


def survey_json(survey: Survey, fitted: int) -> Iterator[bytes | memoryview]:
    """Pieces of one JSON object: a single capture's own, or one that lists `captures`."""

    def one(capture: Surveyed) -> Iterator[bytes | memoryview]:
        extra: dict[str, Any] = {"labels": capture.labels} if capture.labels else {}
        return traffic_json(
            capture.traffic, fitted, extra | ({"probes": _probes_json(capture.probes)} if capture.probes else {})
        )

    if survey.is_single:
        yield from one(survey.captures[0])
        yield b"\n"
        return
    head: dict[str, Any] = {"warnings": survey.warnings, "summary": records(survey.summary)}
    if compared := survey.comparison:
        means, differences = records(compared.means), records(compared.differences)
        head["comparison"] = {"means": means, "differences": differences, "notes": compared.notes}
    yield json.dumps(head, indent=2).removesuffix("\n}").encode() + b',\n  "captures": [\n'
    for index, capture in enumerate(survey.captures):
        yield b",\n" if index else b""
        yield from one(capture)
    yield b"\n]\n}\n"


def delay_json(delays: Delays) -> dict[str, Any]:
    clocks = delays.clocks
    clock = {
        "basis": clocks.basis,
        "offset_ms": None if clocks.basis == "unknown" else clocks.offset_ns / 1e6,
        "uncertainty_ms": clocks.uncertainty_ns / 1e6 if clocks.basis == "estimated" else None,
        "drift_ppm": clocks.drift * 1e6,
        "note": clocks.describe(),
    }
    return {"clock": clock, "directions": records(delays.directions), "warnings": delays.warnings}


def survey_tables(survey: Survey, fitted: int) -> dict[str, pd.DataFrame]:
    """Every table by name. `file` and `flow` join them."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for capture in survey.captures:
        traffic = capture.traffic
        fits = [
            {"flow": flow, "of": of, **{key: value for key, value in asdict(fit).items() if key != "parameters"}}
            | fit.parameters
            for flow in range(min(fitted, len(traffic.split.table)))
            for of, found in traffic.fits(flow).items()
            for fit in found
        ]
        tables = {
            "flows": traffic.flows.reset_index(),
            "payload_sizes": traffic.sizes,
            "payload_bands": traffic.details.bands,
            "tick_multiples": traffic.details.multiples,
            "fits": pd.DataFrame(fits),
        }
        if probes := capture.probes:
            tables |= {"probe_shares": probes.shares, "probe_hours": probes.hours, "probe_week": probes.week}
        for name, table in tables.items():
            parts.setdefault(name, []).append(table.assign(file=capture.name).loc[:, ["file", *table.columns]])
    joined = {
        name: pd.concat([t for t in tables if len(t)] or tables[:1], ignore_index=True)
        for name, tables in parts.items()
    }
    if compared := survey.comparison:
        joined |= {"label_means": compared.means, "label_differences": compared.differences}
    return {"summary": survey.summary} | joined


def table_format(path: Path) -> str:
    if (kind := path.suffix.lower().removeprefix(".")) not in TABLE_FORMATS:
        raise InputError(f"{path}: a table's name must end in .csv or .parquet")
    return kind


def write_table(table: pd.DataFrame, path: Path) -> None:
    from ...analysis.tables import write_atomically, write_csv

    content = io.BytesIO()
    if table_format(path) == "parquet":
        table.to_parquet(content, index=False)
    elif len(table) > _MANY_ROWS and _is_harmless(table):  # then Arrow's writer, which is fifty times as fast, is safe
        import pyarrow as pa
        from pyarrow import csv

        csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), content)  # pyright: ignore[reportPrivateImportUsage]
    else:
        return write_csv(table, path)
    write_atomically(path, content.getvalue())


def write_packets(table: pd.DataFrame, path: Path) -> None:
    """The packet table, numbered from 1, without the digest, which means nothing outside LagLab."""
    time_ns = table["time_ns"].astype("Int64").mask(table["time_ns"] == NO_TIME)
    plain = table.drop(columns="digest").assign(time_ns=time_ns)
    plain.insert(0, "packet", table.index + 1)
    plain.attrs = {}
    write_table(plain, path)


def _is_harmless(table: pd.DataFrame) -> bool:
    """Whether no text in it could be taken for a formula or a terminal's command."""
    texts = [
        table.columns,
        *(column.dropna().unique() for _, column in table.select_dtypes(exclude=["number", "bool"]).items()),
    ]
    return all(pd.Series(values).astype("str").str.fullmatch(_HARMLESS_TEXT).all() for values in texts)
