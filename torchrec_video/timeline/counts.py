"""Counting every event, with or without a clip, over the whole run and in stretches of steps."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torchrec_video.stored.counts import CountsLine
from torchrec_video.timeline.events import Cause, Event

_SHORTEST_STRETCH = 250
_SHORTEST_STRETCH_COUNT = 128  # after these, stretches double in length whenever the run does
_SECONDS_BETWEEN_SAVES = 30.0
RowPlace = tuple[int, int]  # the number of a watcher, and the index of one of its rows


def stretch_at(step: int) -> range:
    """Return the steps that share a line of the counts with this one.

    They depend on nothing else, so that ranks and restarts line up. 10**7 steps have 660 stretches.
    """
    doublings = (step // (_SHORTEST_STRETCH * _SHORTEST_STRETCH_COUNT)).bit_length()
    length = _SHORTEST_STRETCH << doublings
    first = step - step % length
    return range(first, first + length)


def is_last_counted_step(step: int) -> bool:
    """Say whether this step is the last of its stretch."""
    return (step + 1) % _SHORTEST_STRETCH == 0 and step == stretch_at(step)[-1]


class Tally(NamedTuple):
    """What happened in some steps."""

    events: Mapping[Cause, int] = {}
    missed: int = 0  # the clips that a limit prevented
    episodes: int = 0  # the episodes that ended

    def plus(self, other: Tally) -> Tally:
        events = dict(self.events)
        for cause, count in other.events.items():
            events[cause] = events.get(cause, 0) + count
        return Tally(events, self.missed + other.missed, self.episodes + other.episodes)


class _Counted(NamedTuple):
    """All that has been counted so far."""

    place: RowPlace = (-1, -1)  # of the newest rows that were counted
    total: Tally = Tally()
    lines: tuple[CountsLine, ...] = ()  # one for each earlier stretch
    steps: range = range(0)  # the newest stretch's steps so far
    newest: Tally = Tally()  # what happened in those steps


class Counts:
    """Adds up a recording's events and episodes, and saves a line for each stretch of steps.

    It outlasts an env. Taking rows in is one assignment, so any thread may read `total`.
    """

    def __init__(
        self, events: Sequence[Event], save: Callable[[Sequence[CountsLine]], None]
    ) -> None:
        self._events = events
        self._save = save
        self._has_flags = any(event.when is not None for event in events)
        self._counted = self._saved = _Counted()
        self._stretch = range(0)  # the whole of the newest stretch
        self._next_save_time = 0.0

    @property
    def total(self) -> Tally:
        return self._counted.total

    def add(self, place: RowPlace, step: int, steps: int, tally: Tally) -> None:
        """Count what happened in so many `steps` of one stretch, from `step` on.

        For a row that is no step, `steps` is 0. `place` grows from call to call, except that one
        may come again after an interrupt.
        """
        earlier, total, lines, so_far, newest = self._counted
        if place <= earlier:
            return
        if steps and (step not in self._stretch or step < so_far.stop):
            lines = self._lines()
            so_far = range(step, step)
            newest = Tally()
        if tally.events or tally.episodes:
            total = total.plus(tally)
            newest = newest.plus(tally)
        if steps:
            so_far = range(so_far.start, step + steps)
        self._counted = _Counted(place, total, lines, so_far, newest)
        if so_far and so_far.start not in self._stretch:
            self._stretch = stretch_at(so_far.start)
        if so_far.stop == self._stretch.stop or time.monotonic() > self._next_save_time:
            self.save()

    def save(self) -> None:
        """Save the lines if they have changed. Nothing is written until something has happened."""
        counted = self._counted
        self._next_save_time = time.monotonic() + _SECONDS_BETWEEN_SAVES
        has_news = counted is not self._saved and (counted.total.events or counted.total.episodes)
        if has_news and self._has_flags:
            self._save(self._lines())
            self._saved = counted

    def by_name(self, tally: Tally) -> Counter[str]:
        """Return the counts above zero, each under "event" or "event/cause"."""
        counts: Counter[str] = Counter()
        for (event, cause), count in tally.events.items():
            name = self._events[event].name
            counts[name if cause is None else f"{name}/{cause}"] += count
        return +counts

    def _lines(self) -> tuple[CountsLine, ...]:
        """Return a line for each stretch, including the newest as far as it goes."""
        counted = self._counted
        steps, newest = counted.steps, counted.newest
        if not (steps or newest.events):
            return counted.lines
        last = max(steps.start, steps.stop - 1)
        line = CountsLine(
            steps.start, last, int(time.time()), newest.episodes, self.by_name(newest)
        )
        return (*counted.lines, line)
