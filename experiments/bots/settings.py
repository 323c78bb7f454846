"""The study file's settings for bots, which every built-in game takes."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from ...emulator.units import NS_PER_S, parse_duration_ns
from ..workload import Workload
from .profile import PROFILES, Profile, Style


def span(shortest_ms: int, longest_ms: int) -> BeforeValidator:
    """Check a setting such as `"100ms"` against its limits, and hold it as seconds."""

    def read(value: object) -> float:
        seconds = parse_duration_ns(value) / NS_PER_S
        if not shortest_ms / 1000 <= seconds <= longest_ms / 1000:
            raise ValueError(f"{value!r} is not between {shortest_ms}ms and {longest_ms}ms")
        return seconds

    return BeforeValidator(read)


AS_TEXT = WithJsonSchema({"type": "string"})


class Abilities(BaseModel):
    """Changes to a profile."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    reaction: Annotated[float, span(10, 5000), AS_TEXT] | None = None
    error: Annotated[float, Field(ge=0, le=2)] | None = None
    skill: Annotated[float, Field(ge=0, le=1)] | None = None
    style: Style | None = None

    def applied_to(self, profile: Profile) -> Profile:
        changes = {"reaction_s": self.reaction, "error": self.error, "skill": self.skill, "style": self.style}
        return replace(profile, **{name: value for name, value in changes.items() if value is not None})


class BotWorkload(Workload, Abilities):
    """A workload that bots play. `bot` names a profile, and `reaction`, `error`, `skill` and `style` change it."""

    bot: str = "regular"
    profiles: dict[str, Abilities] = Field(default_factory=dict)

    def named_profile(self, name: str) -> Profile:
        if name not in PROFILES and name not in self.profiles:
            known = ", ".join({**PROFILES, **self.profiles})
            raise ValueError(f"there is no bot profile {name!r}; use one of {known}, or add [workload.profiles.NAME]")
        return self.profiles.get(name, Abilities()).applied_to(PROFILES.get(name, Profile()))

    def profile(self) -> Profile:
        return self.applied_to(self.named_profile(self.bot))

    @model_validator(mode="after")
    def _bot_is_known(self) -> Self:
        self.profile()
        return self

    def played_by(self) -> str:
        return "bots"
