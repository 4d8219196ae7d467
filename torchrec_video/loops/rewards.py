"""Getting an episode's true return from an env whose rewards are normalised."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from torchrec_video.simulators.members import has_members, on_first_member
from torchrec_video.steps.keys import look_up

_NORMALISER = re.compile(r"Normalize\w*Reward")
_STATISTICS = re.compile(r"RecordEpisodeStatistics|Monitor")
WARNING = (
    "The env normalises its rewards, so the clips' returns are not the true ones. Put the "
    "Recorder's wrap, or RecordEpisodeStatistics, inside NormalizeReward."
)


def normaliser_of(layers: Sequence[Any]) -> Any:
    """Stable-Baselines3's `VecNormalize`, if it scales the rewards. It offers the original ones."""
    found = (layer for layer in layers if hasattr(type(layer), "get_original_reward"))
    return next((layer for layer in found if layer.norm_reward), None)


def has_true_returns(layers: Sequence[Any]) -> bool | None:
    """Whether the info has them, or `None` if no wrapper normalises. `layers` begin outermost."""
    names = " ".join(type(layer).__name__ for layer in layers)
    if has_members(layers[-1]):  # a wrapper's text names those inside it
        names += on_first_member(layers[-1], str)
    *outside, inside = _NORMALISER.split(names)
    statistics = [bool(_STATISTICS.search(part)) for part in (*outside, inside)]
    return statistics[-1] and not any(statistics[:-1]) if outside else None


def true_returns(values: Mapping[str, Any], count: int) -> np.ndarray | None:
    """From the statistics in a step's info, with NaN for the envs that go on."""
    if (returns := look_up(values, ("episode", "r"))) is None:
        return None
    return np.array(returns, float).reshape(count)
