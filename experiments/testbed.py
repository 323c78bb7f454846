"""The `[testbed]` table of a study file."""

from typing import Literal

from pydantic import Field

from ..emulator.engine import EngineName
from ..emulator.validation import Table


class TestbedSettings(Table):
    """Where trials run."""

    __test__ = False  # to pytest, which would collect it by its name

    kind: Literal["local"] = "local"
    engine: EngineName = Field(default="auto", description="auto is netem where the kernel has it, and else wire.")
    recorder: Literal["builtin", "pyshark"] = "builtin"
    snap_length: int = Field(default=65535, ge=96, le=65535, description="The bytes kept of each frame.")
    rtt_includes_base: bool = Field(default=False, description="Count the testbed's own round trip toward rtt.")
