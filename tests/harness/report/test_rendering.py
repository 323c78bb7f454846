"""Figures that are rendered in several processes come out as they do in one."""

import multiprocessing
import os
import time
from functools import partial

import pytest

from laglab.analysis.figures.style import drawing
from laglab.errors import InputError
from laglab.harness.report import rendering
from laglab.harness.results.page import Picture


@pytest.fixture(autouse=True)
def two_processes(monkeypatch):
    monkeypatch.setattr(rendering, "_usable_processes", lambda: 2)


def titled(title: str):
    with drawing(size=(2, 1)) as (figure, axes):
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def test_a_figure_has_the_same_bytes_from_a_fork_as_alone():
    drawn_here = []

    def draw(title: str):
        drawn_here.append(title)
        return titled(title)

    pictures = [Picture(title, partial(draw, title), "") for title in ("first", "second", "third", "Задержка")]
    rendering.render_pictures(pictures, ["pdf", "svg"])
    assert drawn_here == ["first", "third"]
    alone = Picture("second", partial(titled, "second"), "")
    rendering.render_pictures([alone], ["pdf", "svg"])
    assert pictures[1].images == alone.images


def test_an_error_in_a_fork_is_raised_in_the_caller_and_printed_nowhere(capfd):
    def refuse():
        raise InputError("no logarithm of zero")

    with pytest.raises(InputError, match="logarithm"):
        rendering.render_pictures([Picture("a", partial(titled, "a"), ""), Picture("b", refuse, "")], ["svg"])
    assert not capfd.readouterr().err


def test_the_figures_of_a_fork_that_dies_are_rendered_all_the_same():
    caller = os.getpid()

    def draw():
        if os.getpid() != caller:
            os._exit(1)
        return titled("a")

    pictures = [Picture(name, draw, "") for name in "ab"]
    rendering.render_pictures(pictures, ["svg"])
    assert pictures[0].images["svg"] == pictures[1].images["svg"]


def test_an_interrupt_leaves_no_fork():
    def interrupt():
        raise KeyboardInterrupt

    def never_finish():
        time.sleep(600)

    before = set(multiprocessing.active_children())
    with pytest.raises(KeyboardInterrupt):
        rendering.render_pictures([Picture("a", interrupt, ""), Picture("b", never_finish, "")], ["svg"])
    assert set(multiprocessing.active_children()) <= before
