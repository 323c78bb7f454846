"""A result's page as one offline HTML file."""

import base64
from pathlib import Path

import jinja2
import pandas as pd

from laglab import __version__
from laglab.files import write_atomically
from laglab.terminal import inert

from ...analysis.tables import readable
from ..results.page import Picture, ResultPage, pictures_in
from ..store.written import WriteFile
from .rendering import render_pictures

_MOST_ROWS = 200  # of a table; its CSV has them all
_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}


def _inline_kind(picture: Picture) -> str:
    """A figure that was already drawn for a file is not drawn again."""
    return next((kind for kind in _MEDIA_TYPES if kind in picture.images), "svg")


def _inline_image(picture: Picture) -> str:
    """A `data:` address for an `<img>`."""
    kind = _inline_kind(picture)
    return f"data:{_MEDIA_TYPES[kind]};base64,{base64.b64encode(picture.image(kind)).decode()}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"cell": readable, "image": _inline_image, "kind": lambda part: type(part).__name__}
_TEMPLATES.tests["numeric"] = pd.api.types.is_numeric_dtype


def write_page(page: ResultPage, path: Path, *, write: WriteFile = write_atomically) -> Path:
    render_pictures([picture for picture in pictures_in(page.sections) if _inline_kind(picture) == "svg"], ["svg"])
    html = _TEMPLATES.get_template("base.html").render(page=page, max_rows=_MOST_ROWS, version=__version__)
    write(path, inert(html))
    return path
