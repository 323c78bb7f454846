"""Figures that are laid out once, and share one small font, come out as those that matplotlib saves by itself."""

import io
import subprocess

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from laglab.analysis.figures.saving import render
from laglab.analysis.figures.style import drawing, styled
from laglab.harness.report.exports import figure_files
from laglab.harness.results.page import Picture

NAME = "AVA office Задержка µs ²"  # kerning, a ligature, and letters beyond ASCII


def draw() -> Figure:
    with drawing() as (figure, axes):
        axes.plot([-1500, 2000], [1e-7, 3e-7], label="légende")
        axes.set(xlabel=NAME, ylabel="time (s)", title="A title")
        figure.legend(loc="outside lower center")
    return figure


def test_a_pdf_with_the_small_font_looks_as_with_the_whole_one(program):
    def pixels(pdf: bytes) -> np.ndarray:
        png = subprocess.run([program("pdftoppm"), "-png", "-r", "60"], input=pdf, capture_output=True, check=True)
        return imread(io.BytesIO(png.stdout))

    plain = io.BytesIO()
    with styled():
        draw().savefig(plain, format="pdf")
    ours = figure_files({"a": Picture("a", draw, "")}, ["pdf"])["a.pdf"]
    assert b"/Type3" not in ours
    assert np.mean(np.abs(pixels(ours) - pixels(plain.getvalue())) > 0.5) < 0.005


def test_a_figure_has_the_same_bytes_whichever_formats_came_before():
    alone = figure_files({"a": Picture("a", draw, "")}, ["svg"])
    first, second = (figure_files({"a": Picture("a", draw, "")}, ["pdf", "svg"]) for _ in range(2))
    assert first == second and first["a.svg"] == alone["a.svg"]


def test_a_figure_is_laid_out_once_for_all_its_formats():
    figure = draw()
    render(figure, "svg")
    assert figure.get_layout_engine() is None
