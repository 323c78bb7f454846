"""The run folder of a reader who has held some sessions."""

import shutil
from pathlib import Path

shutil.copytree(Path(__file__).parents[2] / "formats/people-1/run", "runs/people")
