"""Rendering a page's figures, which is most of the time that a report takes, on several cores."""

import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

from laglab.processes import die_with_parent

from ...analysis.figures.fonts import small_font
from ...analysis.figures.saving import fix_layout
from ..results.page import Picture

_MOST_PROCESSES = 4


def _render(pictures: Sequence[Picture], kinds: Sequence[str]) -> None:
    """Give each picture whichever of these images it lacks."""
    without_pdf = [picture for picture in pictures if "pdf" not in picture.images]
    if "pdf" in kinds and without_pdf:
        figures = [picture.figure for picture in without_pdf]
        for figure in figures:
            fix_layout(figure)  # which makes the labels of its ticks
        with small_font(figures):
            for picture in without_pdf:
                picture.image("pdf")
    for picture in pictures:
        for kind in kinds:
            picture.image(kind)


def _render_and_send(pictures: Sequence[Picture], kinds: Sequence[str], parent: Connection, scratch: str) -> None:
    die_with_parent()
    tempfile.tempdir = scratch  # which the parent deletes, however this process ends
    # The parent renders whatever it is not sent, so it meets the same error and reports it.
    with suppress(Exception, KeyboardInterrupt):
        _render(pictures, kinds)
        parent.send([picture.images for picture in pictures])


@contextmanager
def _rendering_in_fork(pictures: Sequence[Picture], kinds: Sequence[str]) -> Iterator[None]:
    """Render the pictures in a child process during the block, and take their images from it at the end."""
    forking = multiprocessing.get_context("fork")
    receiver, sender = forking.Pipe(duplex=False)
    with receiver, tempfile.TemporaryDirectory() as scratch:
        child = forking.Process(target=_render_and_send, args=(pictures, kinds, sender, scratch))
        with sender:
            child.start()
        try:
            yield
            with suppress(EOFError, OSError):
                for picture, images in zip(pictures, receiver.recv(), strict=True):
                    picture.images.update(images)
        finally:
            child.kill()  # after an error here, it would wait for ever to send
            child.join()


def _usable_processes() -> int:
    """A fork would inherit the locks that other threads hold, and macOS's own libraries do not survive one."""
    can_fork = sys.platform == "linux" and hasattr(os, "sched_getaffinity") and threading.active_count() == 1
    if not can_fork or multiprocessing.current_process().daemon:  # a pool's worker may have no children
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)


def render_pictures(pictures: Sequence[Picture], kinds: Sequence[str]) -> None:
    """Make each picture's image in each of these formats."""
    waiting = [picture for picture in pictures if set(kinds) - picture.images.keys()]
    processes = min(_usable_processes(), len(waiting))
    with ExitStack() as forks:
        for number in range(1, processes):
            with suppress(OSError):  # the system has no room for another process
                forks.enter_context(_rendering_in_fork(waiting[number::processes], kinds))
        _render(waiting[:: max(1, processes)], kinds)
    _render(waiting, kinds)  # what any fork failed to send
