"""Reading a capture into the packet table."""

from pathlib import Path

import pandas as pd

from .formats import stream_records
from .headers import decode
from .source import Progress, open_source
from .table import TableBuilder

DIGEST_BYTES = 2048


def read_capture(
    path: str | Path, *, digest_bytes: int = DIGEST_BYTES, progress: Progress | None = None
) -> pd.DataFrame:
    """One row for every packet of a pcap or pcapng file, in the file's order."""
    builder, warnings = TableBuilder(), []
    with open_source(path, progress) as source:
        for records in stream_records(source, warnings):
            builder.add(decode(records, digest_bytes))
    table = builder.finish()
    table.attrs["warnings"] = warnings
    return table
