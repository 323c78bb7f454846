import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "emulator": set(),
    "captures": set(),
    "analysis": {"emulator", "captures"},
    "experiments": {"emulator", "captures", "analysis"},
    "harness": {"emulator", "captures", "analysis", "experiments"},
}
HEAVY = {"pandas", "statsmodels", "scapy", "pyroute2", "matplotlib"}


def imports_of(path):
    package = ".".join(["laglab", *path.parent.relative_to(ROOT).parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_folder_imports_only_from_those_above_it(folder):
    names = {name for path in (ROOT / folder).rglob("*.py") for name in imports_of(path) if name.startswith("laglab.")}
    assert {name.split(".")[1] for name in names} - {"__version__", folder} <= MAY_IMPORT[folder]


@pytest.mark.parametrize(
    "module", ["harness.cli.main", "experiments.rts.host", "experiments.rts.client", "experiments.echo"]
)
def test_what_must_start_quickly_loads_no_heavy_library(module):
    script = f"import sys, laglab.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not HEAVY & set(loaded)
