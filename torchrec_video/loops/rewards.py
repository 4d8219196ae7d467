"""Getting an episode's true return from an env whose rewards are normalised."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from torchrec_video.simulators.members import has_members, on_first_member
from torchrec_video.steps.keys import look_up

_NORMALISER = re.compile(r"Normalize\w*Reward")
_STATISTICS = re.compile(r"RecordEpisodeStatistics|Monitor")
WARNING = (
    "The env normalises its rewards, so the clips' returns are not the true ones. Put the "
    "Recorder's wrap, or RecordEpisodeStatistics, inside NormalizeReward."
)


class TrueReturns(enum.Enum):
    """Where an episode's true return can be had."""

    FROM_REWARDS = enum.auto()  # no wrapper normalises them
    FROM_INFO = enum.auto()  # a wrapper keeps statistics from before they are normalised
    NOWHERE = enum.auto()


class Normaliser(Protocol):
    """Stable-Baselines3's `VecNormalize`, which offers the rewards from before it scaled them."""

    def get_original_reward(self) -> np.ndarray: ...


def normaliser_of(layers: Sequence[Any]) -> Normaliser | None:
    """Return the env's `VecNormalize`, if it has one that scales the rewards."""
    for layer in layers:
        if hasattr(type(layer), "get_original_reward") and layer.norm_reward:
            return layer
    return None


def find_true_returns(layers: Sequence[object]) -> TrueReturns:
    """Tell from the wrappers' names where the true returns are. `layers` begin outermost."""
    names = " ".join(type(layer).__name__ for layer in layers)
    if has_members(layers[-1]):  # a wrapper's text names those inside it
        names += on_first_member(layers[-1], str)
    *outside, inside = _NORMALISER.split(names)
    if not outside:
        return TrueReturns.FROM_REWARDS
    if _STATISTICS.search(inside) and not any(_STATISTICS.search(part) for part in outside):
        return TrueReturns.FROM_INFO
    return TrueReturns.NOWHERE


def true_returns(info: Mapping[str, object], count: int) -> np.ndarray | None:
    """Read the returns from the statistics in a step's info, with NaN for the envs that go on."""
    if (returns := look_up(info, ("episode", "r"))) is None:
        return None
    return np.array(returns, float).reshape(count)
