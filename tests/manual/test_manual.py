"""The manual's code blocks, taken as a reader would: in order, in an empty folder.

A block with a title is saved as that file. Other `sh` and `python` blocks are run, unless marked `not-run` because they
need machines or people that a test does not have; their commands must still parse. `inputs/PAGE.py`, if there is one,
first writes the files that the page takes its reader to have.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from laglab.harness.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(r'^```(\w+)(?: title="(.*)"| (not-run))?\n((?s:.*?))^```', page.read_text(), re.MULTILINE)


def is_run(language, title, not_run, text):
    return language in RUNNERS and not title and not not_run


def commands(page):
    """The words after `laglab` in each line of shell."""
    for language, _, _, text in blocks(page):
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if found := re.search(r"(?:^|[\s/])laglab(?:\)\")? (.*?)(?: [|>&].*)?$", line.partition(" #")[0]):
                yield shlex.split(found[1])


@pytest.mark.parametrize("page", [p for p in PAGES if any(is_run(*b) for b in blocks(p))], ids=lambda page: page.stem)
def test_the_commands_of_a_page_work(page, tmp_path):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"

    if (inputs := Path(__file__).with_name("inputs") / f"{page.stem}.py").exists():
        run(sys.executable, inputs)
    for language, title, not_run, text in blocks(page):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(text)
        elif is_run(language, title, not_run, text):
            run(*RUNNERS[language], text)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.stem)
def test_every_command_parses(page):
    for words in commands(page):
        command = typer.main.get_command(app)
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        assert not hasattr(command, "commands"), words
        command.make_context("laglab", words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
