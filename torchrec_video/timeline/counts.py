"""Counting every event, with or without a clip, over the whole run and in stretches of steps."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torchrec_video.stored.counts import CountsLine, Sums
from torchrec_video.stored.recorder_files import Period
from torchrec_video.timeline.events import Cause

_SHORTEST_STRETCH = 250
_SHORTEST_STRETCH_COUNT = 128  # after these, stretches double in length whenever the run does
RowPlace = tuple[int, int]  # the number of a timeline, and the index of one of its rows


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
    sums: Sums = Sums()  # only a recorder with a folder has them

    def plus(self, other: Tally) -> Tally:
        events = dict(self.events)
        for cause, count in other.events.items():
            events[cause] = events.get(cause, 0) + count
        missed, episodes = self.missed + other.missed, self.episodes + other.episodes
        return Tally(events, missed, episodes, self.sums.plus(other.sums))


_NOTHING = Tally()


class _Counted(NamedTuple):
    """All that has been counted so far."""

    place: RowPlace = (-1, -1)  # of the newest rows that were counted
    total: Tally = Tally()
    lines: tuple[CountsLine, ...] = ()  # one for each earlier stretch
    steps: range = range(0)  # the newest stretch's steps so far
    newest: Tally = Tally()  # what happened in those steps
    times: tuple[float, float] = (0.0, 0.0)  # when they began, and when the last was counted


class Counts:
    """Adds up a recording's events and episodes, and saves a line for each stretch of steps.

    It outlasts an env. Taking rows in is one assignment, so any thread may read `total`.
    """

    def __init__(
        self, event_names: Sequence[str], save: Callable[[Sequence[CountsLine]], None]
    ) -> None:
        self._event_names = event_names
        self._save = save
        self._counted = self._saved = _Counted()
        self._stretch = range(0)  # the whole of the newest stretch

    @property
    def place(self) -> RowPlace:
        """That of the newest rows that were counted."""
        return self._counted.place

    @property
    def has_lines(self) -> bool:
        return bool(self._counted.steps or self._counted.lines)

    @property
    def period(self) -> Period:
        """When the steps so far were counted. It has no rank."""
        lines = self._lines()
        began = lines[0].times[0] if lines and lines[0].times else self._counted.times[0]
        first = min((line.first_step for line in lines), default=0)
        last = max((line.last_step for line in lines), default=0)
        return Period(began, self._counted.times[1], None, first, last)

    @property
    def total(self) -> Tally:
        return self._counted.total

    def start_clock(self) -> None:
        """Note that steps begin, unless some have."""
        if not self._counted.times[0]:
            self._counted = self._counted._replace(times=(time.time(), time.time()))

    def begin_anew(self) -> None:
        """Leave the lines so far to the file that has them. The total stays."""
        now = time.time()
        self._counted = self._saved = _Counted(self.place, self.total, times=(now, now))
        self._stretch = range(0)

    def add(self, place: RowPlace, step: int, steps: int, tally: Tally) -> None:
        """Count what happened in so many `steps` of one stretch, from `step` on.

        For a row that is no step, `steps` is 0. `place` grows from call to call, except that one
        may come again after an interrupt.
        """
        earlier, total, lines, so_far, newest, (began, ended) = self._counted
        if place <= earlier:
            return
        if steps and (step not in self._stretch or step < so_far.stop):
            lines = self._lines()
            so_far = range(step, step)
            newest = Tally()
            began = ended
        if tally != _NOTHING:
            total = total.plus(tally)
            newest = newest.plus(tally)
        if steps:
            so_far = range(so_far.start, step + steps)
        self._counted = _Counted(place, total, lines, so_far, newest, (began, time.time()))
        if so_far and so_far.start not in self._stretch:
            self._stretch = stretch_at(so_far.start)
        if so_far.stop == self._stretch.stop:
            self.save()

    def save(self) -> None:
        """Save the lines if they have changed. Nothing is written until something has happened."""
        counted = self._counted
        if counted is not self._saved and (counted.total.events or counted.total.episodes):
            self._save(self._lines())
            self._saved = counted

    def by_name(self, tally: Tally) -> Counter[str]:
        """Return the counts above zero, each under "event" or "event/cause"."""
        counts: Counter[str] = Counter()
        for cause, count in tally.events.items():
            counts[self.name_of(cause)] += count
        return +counts

    def name_of(self, cause: Cause) -> str:
        event = self._event_names[cause.event]
        return event if cause.name is None else f"{event}/{cause.name}"

    def _lines(self) -> tuple[CountsLine, ...]:
        """Return a line for each stretch, including the newest as far as it goes."""
        counted = self._counted
        steps, newest = counted.steps, counted.newest
        if not (steps or newest.events):
            return counted.lines
        last = max(steps.start, steps.stop - 1)
        line = CountsLine(
            steps.start,
            last,
            int(counted.times[1]),
            newest.episodes,
            self.by_name(newest),
            newest.sums,
            counted.times,
        )
        return (*counted.lines, line)
