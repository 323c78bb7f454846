import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r'^```(\w+)(?: title="(.*)")?\n((?s:.*?))^```', (ROOT / "docs" / page).read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", ["guide-ci.md", "guide-lab.md"])
def test_the_commands_of_a_guide_work(page, tmp_path):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    scripts = 0
    for language, title, text in blocks(page):
        if title:
            (tmp_path / title).write_text(text)
        elif language == "sh" and "sudo" not in text:  # test_real_router.py runs those on a router of its own
            done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            scripts += 1
    assert scripts >= 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
