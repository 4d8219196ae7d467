"""How often an event happens under each value of a factor, and which factors clearly matter.

A rate is the events in a group of values, against the steps that envs spent in that group. Both
are weighted samples, and the rows of one env may go together. So each rate has an effective count:
the number of independent events that would make it as uncertain as it is.
"""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple

import numpy as np

from torchrec_video.gallery.factor_groups import Group, Grouping, grouping_of
from torchrec_video.gallery.part_of_run import Part
from torchrec_video.stored.episodes import Factor

_Z = 1.96  # for intervals of 95%
_FALSE_ALARMS = 0.02  # the chance that a run in which nothing matters names anything
_CLEARLY_MORE = 1.5
_CLEARLY_LESS = 0.5


class GroupRate(NamedTuple):
    """An event's rate in one group, for each step of an env."""

    group: Group
    events: float
    env_steps: float
    low: float  # the interval
    high: float

    @property
    def rate(self) -> float:
        return self.events / self.env_steps if self.env_steps else 0.0


class Contrast(NamedTuple):
    """One group's rate against that of all others."""

    group: Group
    ratio: float
    score: float  # in standard deviations


class FactorEffect(NamedTuple):
    """What one factor has to do with one event."""

    event: str
    factor: Factor
    rates: list[GroupRate]
    strongest: Contrast | None
    matters: bool

    def sentence(self) -> str:
        """Say what the strongest contrast is."""
        assert self.strongest is not None
        group, ratio, _ = self.strongest
        place = f"where {self.factor.name} is {group.label}"
        if self.factor.kind == "text":
            place = f"on {group.label} ({self.factor.name})"
        if ratio == math.inf:
            return f"{self.event} happens {place}, and never elsewhere"
        if not ratio:
            return f"{self.event} never happens {place}, though it does elsewhere"
        times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.2g}"
        return f"{self.event} is {times} times as frequent {place} as elsewhere"


class _Sums(NamedTuple):
    """Weights added up for each group."""

    by_cluster: np.ndarray  # `[groups, clusters]`
    variance: np.ndarray  # of each group's total, if the rows are independent
    weight: float  # that of a typical row

    def of_others(self) -> _Sums:
        by_cluster = self.by_cluster.sum(0) - self.by_cluster
        return _Sums(by_cluster, self.variance.sum() - self.variance, self.weight)


class _Estimate(NamedTuple):
    """Each group's events and steps, and both scaled to its effective count."""

    events: np.ndarray
    steps: np.ndarray
    effective_events: np.ndarray
    effective_steps: np.ndarray


class Rates:
    """Works out rates by one grouping of a part's rows."""

    def __init__(self, part: Part, grouping: Grouping) -> None:
        self.grouping = grouping
        self._part = part
        self._shape = len(grouping.groups), part.clusters
        weights = part.steps["weight"].astype(float)
        # A sample of all steps has no error, unlike a count of all events.
        self._steps = self._sums(grouping.of_steps, part.steps["cluster"], weights, weights - 1)

    def of_event(self, event: str) -> list[GroupRate]:
        """Return the event's rate in each group, with its interval."""
        estimate = _estimate(self._events(event), self._steps)
        count, steps = estimate.effective_events, estimate.effective_steps
        # Byar's approximation to the exact interval of a Poisson count.
        with np.errstate(all="ignore"):
            low = count * np.fmax(0, 1 - 1 / (9 * count) - _Z / (3 * np.sqrt(count))) ** 3 / steps
            more = count + 1
            high = more * (1 - 1 / (9 * more) + _Z / (3 * np.sqrt(more))) ** 3 / steps
        columns = estimate.events, estimate.steps, np.nan_to_num(low), np.fmin(high, 1)
        rows = zip(self.grouping.groups, *(x.tolist() for x in columns), strict=True)
        return [GroupRate(*row) for row in rows]

    def contrasts(self, event: str) -> list[Contrast]:
        """Compare each known group with all others, by the likelihood ratio of their counts."""
        events = self._events(event)
        own = _estimate(events, self._steps)
        others = _estimate(events.of_others(), self._steps.of_others())
        counts = np.array([own.effective_events, others.effective_events])
        steps = np.array([own.effective_steps, others.effective_steps])
        with np.errstate(all="ignore"):
            expected = counts.sum(0) * steps / steps.sum(0)
            deviance = 2 * np.where(counts > 0, counts * np.log(counts / expected), 0).sum(0)
            ratios = (own.events / own.steps) / (others.events / others.steps)
        return [
            Contrast(group, float(ratio), math.sqrt(max(0, square)))
            for group, ratio, square in zip(self.grouping.groups, ratios, deviance, strict=True)
            if group.is_known and not math.isnan(ratio)
        ]

    def _events(self, event: str) -> _Sums:
        table = self._part.events
        is_own = table["event"] == self._part.event_names.index(event)
        weights = table["weight"][is_own].astype(float)
        return self._sums(
            self.grouping.of_events[is_own], table["cluster"][is_own], weights, weights
        )

    def _sums(
        self, groups: np.ndarray, clusters: np.ndarray, weights: np.ndarray, spreads: np.ndarray
    ) -> _Sums:
        cells = np.bincount(groups * self._shape[1] + clusters, weights, math.prod(self._shape))
        variance = np.bincount(groups, weights * spreads, self._shape[0])
        return _Sums(cells.reshape(self._shape), variance, float(weights.max(initial=1)))


def _estimate(events: _Sums, steps: _Sums) -> _Estimate:
    count = events.by_cluster.sum(1)
    exposure = np.maximum(steps.by_cluster.sum(1), count)  # the sample may lack an event's steps
    with np.errstate(all="ignore"):
        sampling = np.maximum(steps.variance, steps.weight * (steps.weight - 1))
        independent = events.variance / count**2 + sampling / exposure**2
        residuals = events.by_cluster - (count / exposure)[:, None] * steps.by_cluster
        clustered = (residuals**2).sum(1) / count**2
        effective = np.where(count > 0, 1 / np.maximum(independent, clustered), 0)
        scale = np.where(count > 0, effective / count, 1 / events.weight)
    return _Estimate(count, exposure, effective, exposure * scale)


def events_of(part: Part) -> list[str]:
    """Return the names of the events that happen in a part, the most frequent first."""
    counts = np.bincount(part.events["event"], part.events["weight"], len(part.event_names))
    return [part.event_names[at] for at in np.argsort(-counts, kind="stable") if counts[at]]


def effects_in(part: Part) -> dict[str, list[FactorEffect]]:
    """Return for each event the factors that vary, with those that matter most first."""
    events, found = events_of(part), []
    for factor in part.factors.values():
        grouping = grouping_of(part, factor)
        if len(grouping.groups) > 1:
            rates = Rates(part, grouping)
            found += [(x, factor, rates.of_event(x), rates.contrasts(x)) for x in events]
    # So many comparisons give some large scores by chance alone.
    comparisons = max(1, sum(len(contrasts) for *_, contrasts in found))
    least_score = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARMS / comparisons / 2)

    effects: dict[str, list[FactorEffect]] = {event: [] for event in events}
    for event, factor, group_rates, contrasts in found:
        clear = [x for x in contrasts if x.score > least_score]
        more = [x for x in clear if x.ratio >= _CLEARLY_MORE]
        less = [x for x in clear if x.ratio <= _CLEARLY_LESS]
        strongest = max(more or less or contrasts, key=lambda x: x.score, default=None)
        effects[event].append(
            FactorEffect(event, factor, group_rates, strongest, bool(more or less))
        )
    for own in effects.values():
        own.sort(key=lambda x: (not x.matters, -x.strongest.score if x.strongest else 0))
    return effects
