"""Where a command writes: naming a new run folder, and refusing an output that would overwrite something."""

import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

from laglab.errors import InputError

from ..store.written import STORE_NAME

_OptionalPaths = Iterable[Path | str | None]  # None is an option that was not given
_LONGEST_NAME = 40


def named_run_folder(name: str) -> Path:
    """The path under runs/ that is named after a study."""
    safe_name = "".join(letter if letter.isalnum() else "-" for letter in name).strip("-")
    return Path("runs", safe_name[:_LONGEST_NAME] or "run")


def new_run_folder(name: str) -> Path:
    """A path under runs/. Its random ending keeps apart runs that start in the same second."""
    return Path(f"{named_run_folder(name)}-{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(2).hex()}")


def _given(paths: _OptionalPaths) -> list[Path]:
    return [Path(path) for path in paths if path is not None]


def _check_lies_in_folders(path: Path) -> None:
    nearest_existing = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest_existing.is_dir():
        raise InputError(f"{path} lies under something that is not a folder")


def _is_same(a: Path, b: Path) -> bool:
    if a.exists() and b.exists():
        return a.samefile(b)  # which sees through hard links too
    return os.path.realpath(a) == os.path.realpath(b)


def check_files_out(outputs: _OptionalPaths, inputs: _OptionalPaths) -> None:
    """Refuse an output file that is a folder, is one of the inputs, or is another of the outputs."""
    taken = _given(inputs)
    for path in _given(outputs):
        if path.is_dir():
            raise InputError(f"{path} is a folder; name a file")
        if any(_is_same(path, other) for other in taken):
            raise InputError(f"{path} is also read or written by this command; choose another name")
        _check_lies_in_folders(path)
        taken.append(path)


def check_text_out(outputs: _OptionalPaths, inputs: _OptionalPaths) -> None:
    """As `check_files_out`, for tables that are written as text: their names must not promise another format."""
    paths = _given(outputs)
    for path in paths:
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz", ".json"):
            raise InputError(f"{path} would hold plain text; give it a name that ends in .csv")
    check_files_out(paths, inputs)


def check_folder_out(out: Path | None, inputs: _OptionalPaths = ()) -> None:
    """Refuse a folder for a report if it is a file, is a run folder, or holds an input."""
    if out is None:
        return
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder for the report, figures and tables")
    _check_lies_in_folders(out)
    if (out / STORE_NAME).exists():
        raise InputError(f"{out} is a run folder, with a report of its own; choose another --out")
    if any(path.is_file() and path.resolve().is_relative_to(out.resolve()) for path in _given(inputs)):
        raise InputError(f"{out} holds an input, which might be replaced; choose another --out")
