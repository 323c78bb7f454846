"""Cutting the font down once for many PDFs.

A PDF embeds the glyphs that it uses. matplotlib parses the whole font for each file to cut them out, which takes twice
as long as drawing the figure.
"""

import string
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.text import Text

from .style import FONT_FAMILY

# Ticks are labelled again at each drawing, and with these most figures share one subset.
_USUAL_CHARACTERS = frozenset(string.printable + "−–±×µ²…")


def _write_subset(font_file: str, characters: str, path: Path) -> None:
    from fontTools import subset

    # All else that shapes and names the glyphs is kept. FFTM is a time stamp, and MATH is for formulas.
    options = subset.Options(glyph_names=True, notdef_outline=True, legacy_kern=True, name_IDs=["*"])
    options.drop_tables += ["FFTM", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=characters)
    with subset.load_font(font_file, options) as font:
        subsetter.subset(font)
        font.save(path)


@contextmanager
def small_font(figures: Sequence[Figure]) -> Iterator[None]:
    """Within the block, each figure's text is set in a copy of its font that has only the usual glyphs and its own.

    A PDF's bytes depend on that copy, which therefore depends on no other figure.
    """
    whole_font = findfont(FontProperties(family=[FONT_FAMILY], style="normal", weight="normal"))
    subsets: dict[frozenset[str], Path] = {}  # by their characters
    # matplotlib keeps the file open, and Windows will not delete it then.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for figure in figures:
            texts = [text for text in figure.findobj(Text) if text.get_text()]
            texts = [text for text in texts if findfont(text.get_fontproperties()) == whole_font]
            characters = _USUAL_CHARACTERS.union(*(text.get_text() for text in texts))
            if characters not in subsets:
                subsets[characters] = Path(folder, f"subset-{len(subsets)}.ttf")
                _write_subset(str(whole_font), "".join(characters), subsets[characters])
            for text in texts:
                text.get_fontproperties().set_file(subsets[characters])
        try:
            yield
        finally:
            for figure in figures:
                for text in figure.findobj(Text):  # a tick that was made meanwhile has copied another's font
                    text.get_fontproperties().set_file(None)
