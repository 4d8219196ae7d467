"""Working out on the host what each factor was as a step began."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from torchrec_video.steps.factors import FactorGroup, Timing
from torchrec_video.stored.episodes import EPISODE_STEP, FACTOR, Table
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.span import Points, Span

_TIMERS = Timing.EPISODE_TIMER, Timing.RUN_TIMER
_NEVER = -(2**62)


class Carried(NamedTuple):
    """What a span needs of the steps before it. Nothing is changed in place."""

    has_reset_values: Mask  # the envs whose newest columns are those of their episode's start
    columns: Mapping[FactorGroup, np.ndarray] = {}  # each env's newest
    fired_at: Mapping[FactorGroup, np.ndarray] = {}  # the step that began just after a timer did

    def after_reset(self, envs: Mask, given: Mapping[FactorGroup, np.ndarray]) -> Carried:
        """Return this after a reset of these envs, which has `given` these columns."""
        columns = dict(self.columns)
        for group in {*columns, *given}:
            if group.timing not in _TIMERS:
                new, old = given.get(group, math.nan), columns.get(group, math.nan)
                columns[group] = np.where(envs[:, None], new, old)
        return Carried(envs | self.has_reset_values, columns, self.fired_at)


class FactorValues:
    """Gives the factors for any of a span's steps."""

    def __init__(self, span: Span, carried: Carried) -> None:
        self.span = span
        self._carried = carried
        self._fired = {x: self._firings(x) for x in span.factors if x.timing in _TIMERS}

    def at(self, points: Points) -> Table:
        """Return a column for each factor."""
        table = {FACTOR + EPISODE_STEP: points.episode_step.astype(np.float32)}
        for group, column in self.span.factors.items():
            if group.timing is Timing.BEFORE_STEP:
                values = column[points.at, points.env]
            elif group.timing in _TIMERS:
                values = self._seconds_since(group, points)
            else:
                values = self._of_step_before(group, points)
            values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
            for factor, own in zip(group.factors, values.T, strict=True):
                table[FACTOR + factor.name] = own
        return table

    def carried_on(self, restarted: Mask | None) -> Carried:
        """Return what the next span needs. The last step only `restarted` these envs."""
        span, carried = self.span, self._carried
        if not (span.factors or carried.columns):
            return carried
        moved = None if span.moved is None else span.moved[-1]
        has_reset_values = np.zeros_like(carried.has_reset_values)
        stood_still = None
        if moved is not None:
            stood_still = ~moved if restarted is None else ~(moved | restarted)
            has_reset_values = np.where(stood_still, carried.has_reset_values, ~moved)
        columns = {}
        for group, column in span.factors.items():
            if group.timing is Timing.BEFORE_STEP:
                continue
            columns[group] = column[-1].copy()
            if stood_still is not None and group in carried.columns:
                columns[group] = np.where(stood_still[:, None], carried.columns[group], column[-1])
        fired_at = {}
        for group, keys in self._fired.items():
            fired_at[group] = newest = self._fired_before(group).copy()
            timers, at = np.divmod(keys, span.steps)
            newest[timers] = span.first_step + at  # the last of each counts
        return Carried(has_reset_values, columns, fired_at)

    def _of_step_before(self, group: FactorGroup, points: Points) -> np.ndarray:
        at, env, _, episode_step = points
        column = self.span.factors[group]
        earlier = self._carried.columns.get(group)
        values = np.where(
            (at > 0)[:, None], column[at - 1, env], math.nan if earlier is None else earlier[env]
        )
        if group.timing is Timing.OBSERVED:
            return values
        # Where a reset gave no values, a step's own are nearer than those of another episode.
        follows_values = self._carried.has_reset_values[env] & (at == 0)
        if self.span.moved is not None:  # a step that only restarts an env gives its values
            follows_values |= (at > 0) & ~self.span.moved[at - 1, env]
        takes_own = (episode_step == 0)[:, None] & (~follows_values[:, None] | np.isnan(values))
        return np.where(takes_own, column[at, env], values)

    def _firings(self, group: FactorGroup) -> np.ndarray:
        """Return `timer * steps + at` for each step before which a timer has jumped up, in order.

        The timers are numbered through all envs.
        """
        steps = self.span.steps
        column = self.span.factors[group].reshape(steps, -1)
        earlier = self._carried.columns.get(group, column[0]).reshape(-1)
        at, timers = np.divmod(np.flatnonzero(column[1:] > column[:-1]), column.shape[1])
        keys = np.flatnonzero(column[0] > earlier) * steps, timers * steps + at + 1
        return np.sort(np.concatenate(keys))

    def _fired_before(self, group: FactorGroup) -> np.ndarray:
        if group in self._carried.fired_at:
            return self._carried.fired_at[group]
        return np.full(self.span.factors[group][0].size, _NEVER)

    def _seconds_since(self, group: FactorGroup, points: Points) -> np.ndarray:
        """Return the seconds since each timer fired, or NaN if it has not in this episode."""
        span, keys, count = self.span, self._fired[group], len(group.factors)
        timers = points.env[:, None] * count + np.arange(count)
        at = points.at[:, None]
        steps_since = span.first_step + at - self._fired_before(group)[timers]
        if len(keys):
            own = timers * span.steps + at
            since_key = own - keys[np.searchsorted(keys, own, "right") - 1]
            steps_since = np.where((since_key >= 0) & (since_key <= at), since_key, steps_since)
        longest = points.episode_step[:, None]
        if group.timing is Timing.EPISODE_TIMER:  # it jumps at a reset too
            longest = longest - 1
        is_known = (steps_since >= 0) & (steps_since <= longest)
        return np.where(is_known, steps_since * group.step_seconds, math.nan).astype(np.float32)
