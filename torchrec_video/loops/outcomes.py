"""A step's reward and ends as the trainer reports them, whatever its wrappers make of them.

Wrappers clip and scale rewards, and pass off a lost life as an episode's end. A `Monitor` or a
`RecordEpisodeStatistics` inside them has the game's own score, and says when the game is over.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torchrec_video.loops.columns import reward_of
from torchrec_video.loops.infos import has_final_observation
from torchrec_video.loops.returned import Returned, read_step, with_ends
from torchrec_video.loops.simulator import ResetMode, Simulator
from torchrec_video.simulators.layers import layers_of
from torchrec_video.simulators.members import has_members, on_first_member
from torchrec_video.steps.keys import look_up
from torchrec_video.steps.masks import any_of, as_mask
from torchrec_video.steps.step import Columns, Ends
from torchrec_video.threads.host_copy import Column

# These go by the names of the wrappers' classes, which each trainer has copies of.
_STATISTICS = re.compile(r"RecordEpisodeStatistics|Monitor")
_NORMALISER = re.compile(r"Normalize\w*Reward|VecNormalize")
_LIVES = re.compile(r"Life(?![a-z])")
_WARNING = (
    "The env normalises its rewards, so the clips' returns are not the true ones. Put the "
    "Recorder's wrap, or RecordEpisodeStatistics, inside NormalizeReward."
)


class Normaliser(Protocol):
    """Stable-Baselines3's `VecNormalize`, which offers the rewards from before it scaled them."""

    def get_original_reward(self) -> np.ndarray: ...


class Outcome(NamedTuple):
    """One step of the whole batch, and its columns."""

    returned: Returned
    columns: Columns


class Outcomes:
    """Reads the results of one env's steps.

    Attributes:
        mode: When the env resets.
        is_mode_guessed: Whether the env has given no sign of that so far.
        has_plain_steps: Whether a step with no flag needs no more than its reward read.
        warning: Says so if the true returns cannot be had.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        mode = simulator.reset_mode()
        self.mode: ResetMode = mode or ("next step" if simulator.is_vector else "when told")
        self.is_mode_guessed = mode is None
        self._normaliser = _normaliser_of(simulator.layers)
        count = math.prod(simulator.size)
        self._no_totals = np.full(count, np.nan)
        self._is_in_game = np.zeros(count, bool)
        outside, inside = _split_at_statistics(_wrappers_names(simulator.layers))
        self._reads_statistics = bool(outside and inside) and not _any_is(_NORMALISER, inside)
        self._has_lives = self._reads_statistics and _any_is(_LIVES, outside)
        self.has_plain_steps = not (
            self._has_lives or self._normaliser or simulator.has_privileged_observations
        )
        scaling = [name for name in [*outside, *inside] if name != "VecNormalize"]
        is_scaled = _any_is(_NORMALISER, scaling) and not self._reads_statistics
        self.warning = _WARNING if is_scaled else None

    def read(self, result: object) -> Outcome:
        returned = read_step(result, self._simulator)
        may_show_mode = self.is_mode_guessed and has_final_observation(returned.info)
        if may_show_mode and any_of(returned.ends) is not None:
            self.mode, self.is_mode_guessed = "same step", False
        reward = returned.own["reward"]
        if self._normaliser:
            reward = self._normaliser.get_original_reward()
        total = None
        if self._reads_statistics and not isinstance(reward, Tensor):
            total = self._reported_returns(returned)
            if self._has_lives:
                returned = self._without_lost_lives(returned, total)
        size = self._simulator.size
        return Outcome(returned, Columns(reward_of(reward, size), returned.ends, total=total))

    def game_goes_on(self, mask: Column | None) -> bool:
        """Say whether a reset of these envs, or of all, only gives each its next life."""
        if not self._has_lives:
            return False
        return bool(self._is_in_game[slice(None) if mask is None else mask].all())

    def _reported_returns(self, returned: Returned) -> np.ndarray:
        """Return the statistics' returns of the episodes that end, with NaN for the other envs."""
        ended = any_of(returned.ends)
        if ended is None or (returns := look_up(returned.info, ("episode", "r"))) is None:
            return self._no_totals
        each = returns if isinstance(returns, list) else np.atleast_1d(returns)
        # Gymnasium 0.29 gives each as an array of one.
        return np.where(ended, [np.nan if x is None else np.sum(x) for x in each], np.nan)

    def _without_lost_lives(self, returned: Returned, totals: np.ndarray) -> Returned:
        self._is_in_game = is_in_game = np.isnan(totals)
        ends = (None if flags is None else as_mask(flags) & ~is_in_game for flags in returned.ends)
        return with_ends(returned, Ends(*ends), self._simulator.size)


def _normaliser_of(layers: Sequence[object]) -> Normaliser | None:
    """Return the env's `VecNormalize`, if it has one that scales the rewards."""
    for layer in layers:
        if hasattr(type(layer), "get_original_reward") and getattr(layer, "norm_reward", False):
            return layer  # type: ignore[return-value]
    return None


def _wrappers_names(layers: Sequence[object]) -> list[str]:
    """Return the names of all wrappers, outermost first, with those of a batch's first member."""
    names = [type(layer).__name__ for layer in layers[:-1]]
    if has_members(layers[-1]):
        names += on_first_member(layers[-1], _names_around)
    return names


def _names_around(env: object) -> list[str]:
    return _wrappers_names(list(layers_of(env)))


def _split_at_statistics(names: list[str]) -> tuple[list[str], list[str]]:
    """Return the names outside the outermost statistics, and the rest, which begins with those."""
    at = next((at for at, name in enumerate(names) if _STATISTICS.search(name)), len(names))
    return names[:at], names[at:]


def _any_is(kind: re.Pattern[str], names: Sequence[str]) -> bool:
    return any(map(kind.search, names))
