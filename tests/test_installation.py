import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def install(folder, **environment):
    """Build an sdist and then a wheel, and install it away from the checkout, borrowing only our dependencies."""
    clutter = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "laglab-wire", "__pycache__")
    shutil.copytree(ROOT, folder / "source", ignore=clutter)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder / "source"]
    done = subprocess.run(build, env={**os.environ, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shutil.rmtree(folder / "source")
    venv.create(folder / "env")
    python = folder / "env" / "bin" / "python"
    (wheel,) = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    where = [python, "-c", "import laglab.emulator; print(laglab.emulator.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return lambda *words: subprocess.run(
        [python.with_name("laglab"), *words], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_quickstart_runs_from_a_wheel_beside_a_researchers_own_analysis_py(tmp_path):
    laglab = install(tmp_path)
    (tmp_path / "analysis.py").write_text("raise SystemExit('shadowed')")
    done = laglab("run", "quickstart")
    assert done.returncode == 0, done.stderr
    assert "95% CI" in done.stdout
    assert laglab("init").returncode == 0


@pytest.mark.slow
def test_with_no_compiler_everything_but_the_wire_engine_installs(tmp_path):
    laglab = install(tmp_path, CC="no-such-compiler")
    assert laglab("check", "quickstart").returncode == 0
    assert "install a C compiler" in laglab("doctor").stdout
