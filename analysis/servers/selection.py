"""Choosing a server for a group: playability is the members' mean ping, and fairness its standard deviation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...emulator.errors import InputError

CLASSES = ("good", "okay", "bad")
RANKINGS = ("class", "worst")
_ROUNDING = 1e-9  # a mean of exactly 200 must not fail on its last bit
_NAMED = 4


@dataclass(frozen=True)
class Thresholds:
    """The defaults are Wu Fang and Tibbetts's."""

    good_mean_ms: float = 200.0
    good_sd_ms: float = 100.0
    okay_mean_ms: float = 400.0
    okay_sd_ms: float = 300.0

    def __post_init__(self) -> None:
        for name in ("mean", "sd"):
            good, okay = getattr(self, f"good_{name}_ms"), getattr(self, f"okay_{name}_ms")
            if good > okay:
                raise InputError(f"--good-{name} ({good:g} ms) is above --okay-{name} ({okay:g} ms)")


def _scores(pings: pd.DataFrame, thresholds: Thresholds) -> pd.DataFrame:
    """From a row of members' pings each: figures over those who were answered, and the class that pings alone give."""
    answered = pings.notna().sum(axis=1)
    # One ping out of many has no spread to speak of, and must not pass for perfect fairness.
    sd_ms = pings.std(axis=1, ddof=0).where(answered >= min(2, pings.shape[1]))
    scores = pd.DataFrame({"mean_ms": pings.mean(axis=1), "sd_ms": sd_ms, "max_ms": pings.max(axis=1)})
    scores = scores.assign(min_ms=pings.min(axis=1), answered=answered)

    def within(mean_ms: float, limit_ms: float) -> pd.Series:
        return (scores.loc[:, "mean_ms"] <= mean_ms + _ROUNDING) & (sd_ms <= limit_ms + _ROUNDING)

    good, okay = (
        within(thresholds.good_mean_ms, thresholds.good_sd_ms),
        within(thresholds.okay_mean_ms, thresholds.okay_sd_ms),
    )
    scores["class"] = np.select([good, okay], ["good", "okay"], "bad")
    return scores


def pareto_front(mean_ms: np.ndarray, sd_ms: np.ndarray) -> np.ndarray:
    """Which points no other beats on one count and matches on the other."""
    points, which = np.unique(np.column_stack([mean_ms, sd_ms]).round(9), axis=0, return_inverse=True)
    fairest_before = np.minimum.accumulate(np.append(np.inf, points[:, 1]))[:-1]
    return (points[:, 1] < fairest_before)[which.ravel()]


def members_of(observations: pd.DataFrame, group: Sequence[str] = ()) -> list[str]:
    clients = sorted(set(observations["client"]))
    if unknown := [name for name in group if name not in clients]:
        raise InputError(f"there is no client {unknown[0]!r}; there are {', '.join(map(repr, clients[:40]))}")
    return list(dict.fromkeys(group)) or clients


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _free_slots(rows: pd.DataFrame, keys: list[str]) -> pd.Series:
    """By the last reply that gave both counts."""
    return (rows.loc[:, "max_players"] - rows["players"]).clip(lower=0).groupby([rows[key] for key in keys]).last()


def select_servers(
    observations: pd.DataFrame, *, group: Sequence[str] = (), thresholds: Thresholds | None = None, rank: str = "class"
) -> pd.DataFrame:
    """One row a server, best first.

    A member's ping is the median of their answered probes. They cannot reach a server that answered under half of them.
    """
    if rank not in RANKINGS:
        raise InputError(f"{rank!r} is not a ranking; choose from {', '.join(RANKINGS)}")
    limits, members = thresholds or Thresholds(), np.array(members_of(observations, group), dtype=object)
    rows = observations[observations["client"].isin(list(members))]
    pairs = rows.groupby(["server", "client"])["rtt_ms"]
    share = pd.DataFrame((pairs.count() / pairs.size()).unstack()).reindex(columns=members)
    pings = pd.DataFrame(pairs.median().unstack()).reindex(columns=members).where(share >= 0.5)
    servers = _scores(pings, limits)
    servers["free_slots"] = _free_slots(observations, ["server"]).round().astype("Int64")
    servers["name"] = rows["name"].where(rows["name"] != "").groupby(rows["server"]).last().fillna("")
    reasons = []
    for (_, server), answered in zip(servers.iterrows(), share.to_numpy(), strict=True):
        why = [f"no answer for {_listed(list(members[answered < 0.5]))}"] * bool((answered < 0.5).any())
        why += [f"not probed by {_listed(list(members[np.isnan(answered)]))}"] * bool(np.isnan(answered).any())
        if pd.notna(server["free_slots"]) and server["free_slots"] < len(members):
            why.append(f"room for {server['free_slots']} of {len(members)}")
        reasons.append(why)
    usable = np.array([not why for why in reasons])
    for why, mean_ms, sd_ms, grade in zip(reasons, servers["mean_ms"], servers["sd_ms"], servers["class"], strict=True):
        good = grade != "bad"
        mean_limit, sd_limit = (
            (limits.good_mean_ms, limits.good_sd_ms) if good else (limits.okay_mean_ms, limits.okay_sd_ms)
        )
        why += [f"mean over {mean_limit:g} ms"] * (mean_ms > mean_limit + _ROUNDING)
        why += [f"deviation over {sd_limit:g} ms"] * (sd_ms > sd_limit + _ROUNDING)
    front = np.zeros(len(servers), dtype=bool)
    front[usable] = pareto_front(servers["mean_ms"].to_numpy()[usable], servers["sd_ms"].to_numpy()[usable])
    servers["class"] = servers["class"].where(usable, "bad")
    servers = servers.assign(pareto=front, usable=usable, reason=["; ".join(why) for why in reasons]).reset_index()
    servers["grade"] = servers["class"].map(CLASSES.index)
    keys = ["grade", "mean_ms", "sd_ms"] if rank == "class" else ["max_ms", "mean_ms"]
    ascending = [False, False, *[True] * (len(keys) + 1)]
    servers = servers.sort_values(["usable", "answered", *keys, "server"], ascending=ascending, ignore_index=True)
    columns = ["server", "name", "class", "mean_ms", "sd_ms", "max_ms", "min_ms", "answered", "free_slots"]
    return servers.reindex(columns=[*columns, "usable", "pareto", "reason"])


def score_rounds(
    observations: pd.DataFrame, *, group: Sequence[str] = (), thresholds: Thresholds | None = None
) -> pd.DataFrame:
    """One row a server and round, over the members who probed it then: a lost client counts against no server."""
    rows = observations.loc[observations["client"].isin(members_of(observations, group))]
    probes = rows.groupby(["round", "server", "client"])["rtt_ms"]
    scores = _scores(pd.DataFrame(probes.median().unstack()), thresholds or Thresholds())
    asked = probes.size().unstack().notna().sum(axis=1)
    full = _free_slots(rows, ["round", "server"]) < asked
    scores["class"] = scores["class"].where((scores["answered"] == asked) & ~full, "bad")
    return scores.assign(answered_share=scores["answered"] / asked).reset_index()
