"""Saving a finished figure as PNG, SVG or PDF."""

import io
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from laglab.errors import InputError
from laglab.files import write_atomically

from .notebook import HARMLESS_WARNINGS
from .style import FORMATS, styled

_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def _measuring_text() -> Iterator[None]:
    with styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", HARMLESS_WARNINGS)
        yield


def _no_layout_by_default() -> AbstractContextManager[None]:
    """Setting a figure's layout engine to None gives it the default one, and `savefig` does that as it ends."""
    return matplotlib.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False})


def fix_layout(figure: Figure) -> None:
    """Solve the layout and keep it. A figure with a layout engine solves it again, and draws twice, at every saving."""
    engine = figure.get_layout_engine()
    if engine is None:
        return
    FigureCanvasAgg(figure)  # it keeps one renderer, which remembers the size of each text
    with _measuring_text():
        engine.execute(figure)
    with _no_layout_by_default():
        figure.set_layout_engine(None)  # "none" would leave an engine that does nothing


def render(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """The content of a file of that format. The figure's axes stay where they are from now on."""
    fix_layout(figure)
    out = io.BytesIO()
    with _measuring_text(), _no_layout_by_default():
        figure.savefig(out, format=kind, dpi=dpi, metadata=_UNDATED[kind])
    return out.getvalue()


def save_figure(figure: Figure, path: Path | str) -> None:
    """Write a figure in the format that the path's ending names."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    write_atomically(path, render(figure, kind))
