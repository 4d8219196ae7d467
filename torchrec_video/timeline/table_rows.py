"""Making the rows of the table of episodes from one env's steps, as they reach the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from torchrec_video.stored.counts import Sums
from torchrec_video.stored.episodes import COUNT, EPISODE_STEP, FACTOR, Factor, Table
from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.episode_table import EpisodeTable
from torchrec_video.timeline.events import Cause
from torchrec_video.timeline.factor_values import Carried, FactorValues
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.span import Ended, Points, Span, factor_columns

_STRATA_WITHOUT_EVENT = 8  # one for each outcome and success
FactorsOfClip = dict[str, str | float]


class _RunningCounts:
    """Counts one event in each env's current episode."""

    def __init__(self, envs: int) -> None:
        self.total = 0  # of all episodes
        self._counts = np.zeros(envs, np.int32)
        self._episodes = np.zeros(envs, np.int64)  # the numbers of those that they are of

    def renumber(self, change: np.ndarray) -> None:
        self._episodes = self._episodes + change

    def take(self, events: Points | None, ends: Points) -> np.ndarray:
        """Take in a span's events, and return the counts of the episodes that end in it.

        The `ends` are in the order of their envs, and then of their steps.
        """
        envs = len(self._counts)
        counts = self._counts[ends.env] * (self._episodes[ends.env] == ends.episode)
        if events is None:
            return counts
        self.total += len(events.env)
        if len(ends.env):
            keys, end_keys = _keys_of(events), _keys_of(ends)
            own_end = np.searchsorted(end_keys, keys).clip(max=len(end_keys) - 1)
            counts += np.bincount(own_end[end_keys[own_end] == keys], None, len(counts))
        newest = self._episodes.copy()
        newest[events.env] = events.episode  # they are in the order of their steps
        self._counts *= newest == self._episodes
        self._counts += np.bincount(events.env[events.episode == newest[events.env]], None, envs)
        self._episodes = newest
        return counts


class TableRowsMaker:
    """Takes in a timeline's rows and stretches in order, each at most once."""

    def __init__(
        self, table: EpisodeTable, envs: Sequence[int], rows: Rows, name_of: Callable[[Cause], str]
    ) -> None:
        self._table = table
        self._envs = np.array(envs, np.int32)
        self._rows = rows
        self._name_of = name_of
        self._carried = Carried(np.zeros(len(envs), bool))
        self._newest: FactorValues | None = None  # of the newest steps, for an end that comes late
        self._newest_index = -1  # of the rows
        self._running: dict[str, _RunningCounts] = {}

    def take_row(self, row: Row, risen: Mapping[Cause, Mask]) -> Sums:
        """Take in a row that has been counted, with the envs for which each cause turns true."""
        if row.index <= self._newest_index:
            return Sums()
        self._newest_index = row.index
        if row.kind in ("reset", "masked reset") and row.restarted is not None:
            self._carried = self._carried.after_reset(row.restarted, factor_columns(row.columns))
        if row.kind == "step":
            self._newest = values = self._values_of(row)
            self._carried = values.carried_on(row.restarted)
        if row.is_paused or self._newest is None or not (row.kind == "step" or row.episodes_ended):
            return Sums()
        values = self._newest
        events = {cause: mask[None] for cause, mask in risen.items()}
        sums = self._add_episodes(values, self._ended_on(row, values.span), events)
        if row.kind != "step":
            return sums
        self._add_steps(values)
        return sums._replace(env_steps=values.span.env_steps)

    def take_stretch(self, stretch: Stretch) -> Sums:
        if stretch.rows[-1].index <= self._newest_index:
            return Sums()
        self._newest_index = stretch.rows[-1].index
        span = stretch.span()
        self._newest = values = FactorValues(span, self._carried)
        self._carried = values.carried_on(stretch.steps.restarted[stretch.count - 1])
        sums = self._add_episodes(values, stretch.ended(span), stretch.quiet.risen)
        self._add_steps(values)
        return sums._replace(env_steps=span.env_steps)

    def renumber(self, change: np.ndarray) -> None:
        for running in self._running.values():
            running.renumber(change)

    def factors_of(self, row: Row, env: int) -> FactorsOfClip:
        """Return an env's known factors on a step that is about to be taken in."""
        values = self._values_of(row)
        columns = values.at(values.span.points(np.zeros(1, int), np.array([env])))
        factors = {}
        for factor in (Factor(EPISODE_STEP, "whole"), *_factors_in(values.span)):
            if np.isfinite(value := columns[FACTOR + factor.name][0]):
                factors[factor.name] = factor.plain(value)
        return factors

    def _values_of(self, step: Row) -> FactorValues:
        moved = None if step.moved is None else step.moved[None]
        factors = {group: column[None] for group, column in factor_columns(step.columns).items()}
        return FactorValues(
            Span(step.step, 1, self._rows.episodes_before, moved, factors), self._carried
        )

    def _ended_on(self, row: Row, span: Span) -> Ended | None:
        """Return the episodes that a row ends. Their last step is the span's last."""
        if not row.episodes_ended:
            return None
        before = self._rows.episodes_before
        after = before.after(row)
        env = np.flatnonzero(after.outcome != before.outcome)
        at = np.full(len(env), span.steps - 1)
        last_steps = Points(at, env, after.number[env], after.length[env] - 1)
        return Ended(last_steps, after.total[env], after.outcome[env], after.success[env])

    def _add_episodes(
        self, values: FactorValues, ended: Ended | None, risen: Mapping[Cause, Mask]
    ) -> Sums:
        """Add a span's events and the episodes that end in it."""
        events = self._add_events(values, risen)
        if ended is None:
            nowhere = Points(*[np.zeros(0, int)] * len(Points._fields))
            for name, points in events.items():
                self._running[name].take(points, nowhere)
            return Sums()
        ends = ended.last_steps
        counts = {name: x.take(events.get(name), ends) for name, x in self._running.items()}
        # One that lacks steps has a wrong length and return.
        whole = np.flatnonzero(self._rows.are_whole(ends.env, ends.episode))
        strata = self._strata(ended, counts)
        whole = whole[np.argsort(ends.at[whole].astype(np.int8), kind="stable")]  # oldest first
        rows = whole[self._table.episodes.choose(strata[whole])]
        if len(rows):
            points = _some(ends, rows)
            table = self._rows_at(values, points) | {
                "episode": points.episode,
                "length": points.episode_step.astype(np.int32) + 1,
                "return": ended.total[rows],
                "outcome": ended.outcome[rows],
                "success": ended.success[rows],
                "stratum": strata[rows],
            }
            self._table.episodes.add(table | {COUNT + x: counts[x][rows] for x in counts})
        finite = whole[np.isfinite(ended.total[whole])]
        length = int(ends.episode_step[finite].sum()) + len(finite)
        return Sums(0, len(finite), float(ended.total[finite].sum()), length)

    def _add_events(self, values: FactorValues, risen: Mapping[Cause, Mask]) -> dict[str, Points]:
        """Add a span's events to their sample, and return them by their names."""
        places: dict[str, np.ndarray] = {}
        for cause, mask in risen.items():
            name, own = self._name_of(cause), np.flatnonzero(mask[: values.span.steps])
            if name in places:  # two events may share a name
                own = np.sort(np.concatenate([places[name], own]))
            if len(own):
                places[name] = own
        events = {}
        for name, own in places.items():
            if name not in self._running:
                self._running[name] = _RunningCounts(len(self._envs))
            events[name] = values.span.points(*np.divmod(own, len(self._envs)))
        if events:
            numbers = np.array([self._table.number_of(name) for name in events], np.int32)
            numbers = numbers.repeat([len(own) for own in places.values()])
            if len(rows := self._table.events.choose(numbers)):
                points = Points(*map(np.concatenate, zip(*events.values(), strict=True)))
                table = self._rows_at(values, _some(points, rows))
                self._table.events.add(table | {"event": numbers[rows]})
        return events

    def _add_steps(self, values: FactorValues) -> None:
        span, envs = values.span, len(self._envs)
        at, env = np.divmod(self._table.steps.choose_among(span.steps * envs), envs)
        if span.moved is not None:
            has_moved = span.moved[at, env]
            at, env = at[has_moved], env[has_moved]
        if len(at):
            self._table.steps.add(self._rows_at(values, span.points(at, env)))

    def _strata(self, ended: Ended, counts: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return each episode's stratum: its rarest event so far, or else how it ended."""
        strata = ended.outcome.astype(np.int32) * 2 + ended.success
        for name in sorted(counts, key=lambda name: -self._running[name].total):
            strata[counts[name] > 0] = _STRATA_WITHOUT_EVENT + self._table.number_of(name)
        return strata

    def _rows_at(self, values: FactorValues, points: Points) -> Table:
        own = {"step": values.span.first_step + points.at, "env": self._envs[points.env]}
        table = own | values.at(points)
        for factor in _factors_in(values.span):
            if factor.kind == "text":
                table[FACTOR + factor.name] = self._table.recoded(
                    factor, table[FACTOR + factor.name]
                )
        return table


def _keys_of(points: Points) -> np.ndarray:
    """Return a number for each one's episode, which sorts by env and then by time."""
    return (points.env << 40) + points.episode


def _factors_in(span: Span) -> list[Factor]:
    return [factor for group in span.factors for factor in group.factors]


def _some(points: Points, rows: np.ndarray) -> Points:
    return Points(*(field[rows] for field in points))
