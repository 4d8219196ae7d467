"""Some consecutive steps as the table of episodes takes them: one row's, or a stretch's."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from torchrec_video.steps.factors import FactorGroup
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Episodes


class Points(NamedTuple):
    """Some steps of single envs, each with its place in an episode."""

    at: np.ndarray  # among the span's steps
    env: np.ndarray  # among the chosen envs
    episode: np.ndarray
    episode_step: np.ndarray  # the steps of its episode before it


class Ended(NamedTuple):
    """Some episodes that have ended, in the order of their envs and then of their steps."""

    last_steps: Points
    total: np.ndarray
    outcome: np.ndarray
    success: Mask


class Restarted(NamedTuple):
    """The restarts within a span, in the order of their envs and then of their steps."""

    keys: np.ndarray  # `env * steps + at`. The new episode's first step comes after `at`
    counted_before: np.ndarray  # how many of the restarts before each, and of all, began an episode
    totals_before: np.ndarray  # the return that each one set back


class Span(NamedTuple):
    """Consecutive steps of all chosen envs."""

    first_step: int
    steps: int
    before: Episodes
    moved: Mask | None  # `[steps, envs]`: the step counts for the env. It is `None` if all do
    factors: Mapping[FactorGroup, np.ndarray]  # each as `[steps, envs, factors]`
    restarted: Restarted | None = None

    @property
    def env_steps(self) -> int:
        if self.moved is None:
            return self.steps * len(self.before.number)
        return int(np.count_nonzero(self.moved))

    def points(self, at: np.ndarray, env: np.ndarray) -> Points:
        """Find the episodes that these envs were in on these steps, on which they moved."""
        episode = self.before.number[env]
        episode_step = self.before.length[env] + at
        if self.restarted is None or not len(self.restarted.keys):
            return Points(at, env, episode, episode_step)
        keys, counted_before, _ = self.restarted
        own_from = env * self.steps
        first, after_last = np.searchsorted(keys, own_from), np.searchsorted(keys, own_from + at)
        since_restart = own_from + at - keys[after_last - 1] - 1
        episode_step = np.where(after_last > first, since_restart, episode_step)
        episode = episode + counted_before[after_last] - counted_before[first]
        return Points(at, env, episode, episode_step)

    def totals_at_ends(self, ends: Points, totals_after: np.ndarray) -> np.ndarray:
        """Return the returns of ended episodes, which last until a restart or the span's end."""
        totals = totals_after[ends.env]
        if self.restarted is None or not len(self.restarted.keys):
            return totals
        keys, own = self.restarted.keys, ends.env * self.steps + ends.at
        following = np.searchsorted(keys, own).clip(max=len(keys) - 1)
        is_own = (keys[following] >= own) & (keys[following] // self.steps == ends.env)
        return np.where(is_own, self.restarted.totals_before[following], totals)


def factor_columns(columns: Mapping[Hashable, np.ndarray]) -> dict[FactorGroup, np.ndarray]:
    """Return the factors among a row's or a block's columns."""
    return {key: column for key, column in columns.items() if type(key) is FactorGroup}
