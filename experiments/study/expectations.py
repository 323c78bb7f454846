"""`[[expect]]`: what a study requires of its outcomes, and in which conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from laglab.units import parse_share

from ...emulator.config.validation import TomlTable
from .condition import Condition

_WORSE_WAY = {"max": "higher", "min": "lower", "max_slope": "higher", "min_slope": "lower"}  # that each bound implies
BOUNDS = tuple(_WORSE_WAY)
SLOPE_BOUNDS = ("max_slope", "min_slope")


def slope_rtts_ms(conditions: Sequence[Condition]) -> list[float] | None:
    """Each condition's round trip, for a slope. Where `rtt_ms` is fixed, it is that of the mesh's links that vary.

    None if no round trip varies, or if several vary apart.
    """
    own_ms = [condition.rtt_ms for condition in conditions]
    if len(set(own_ms)) > 1:
        return own_ms
    meshes = [condition.mesh.links for condition in conditions if condition.mesh]
    if len(meshes) < len(conditions):
        return None
    shared = set.intersection(*map(set, meshes))
    by_link = {tuple(links[name].rtt_ms for links in meshes) for name in shared}
    varied = [rtts_ms for rtts_ms in by_link if len(set(rtts_ms)) > 1]
    return list(varied[0]) if len(varied) == 1 else None


@dataclass(frozen=True)
class BaselineMargin:
    """How much worse than a baseline an outcome may get."""

    size: float
    is_share: bool  # of the baseline's mean; otherwise in the outcome's unit


def _margin(value: Any) -> BaselineMargin:
    if isinstance(value, str) and value.strip().endswith("%"):
        return BaselineMargin(parse_share(value), is_share=True)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ValueError(f'should be a share such as "10%", or a number in the outcome\'s unit, not {value!r}')
    return BaselineMargin(value, is_share=False)


class ExpectationSettings(TomlTable):
    """Bounds on one outcome, in its own unit. `laglab run` exits 1 if one is missed."""

    outcome: str = Field(description="The outcome's name.")
    where: dict[str, Any] = Field(
        default={}, description="Levels of [vary], rtt or label. By default, every condition."
    )
    max: float | None = Field(default=None, description="The most that each condition's mean may be.")
    min: float | None = Field(default=None, description="The least that each condition's mean may be.")
    max_slope: float | None = Field(default=None, description="The most that each 100 ms may add.")
    min_slope: float | None = Field(
        default=None, description="The least that each 100 ms may add; negative for a fall."
    )
    margin: Annotated[Any, PlainValidator(_margin), WithJsonSchema({"type": ["string", "number"]})] = Field(
        default=BaselineMargin(0.1, is_share=True),
        description="How much worse than --baseline it may get. By default 10%, or 0 for a count of round trips.",
    )
    worse: Literal["higher", "lower"] | None = Field(default=None, description="By default, what the bounds imply.")

    @property
    def bounds(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in BOUNDS if getattr(self, key) is not None}

    @property
    def worse_ways(self) -> list[str]:
        implied = {_WORSE_WAY[key] for key in self.bounds}
        return [self.worse] if self.worse else sorted(implied)

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not self.worse_ways:
            raise ValueError(f'this needs {", ".join(BOUNDS)}, or, for --baseline alone, worse = "higher" or "lower"')
        for ending in ("", "_slope"):
            if self.bounds.get(f"min{ending}", -math.inf) > self.bounds.get(f"max{ending}", math.inf):
                raise ValueError(f"min{ending} is above max{ending}, so nothing could meet this")
        return self


@dataclass(frozen=True)
class Expectation:
    settings: ExpectationSettings
    where: str  # in words; empty for every condition
    conditions: Sequence[int]  # indexes among those of the study file
