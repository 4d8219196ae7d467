"""Counting every event, with or without a clip, over the whole run and in stretches of steps."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torchrec_video.stored.counts import CountsLine
from torchrec_video.timeline.events import Cause, Event

_SHORTEST_STRETCH = 250
_STRETCHES_OF_THAT = 128  # then they double in length whenever the run does
_SECONDS_BETWEEN_SAVES = 30.0


def stretch_at(step: int) -> range:
    """It depends on nothing else, so that ranks and restarts line up. 10**7 steps have 660."""
    length = _SHORTEST_STRETCH << (step // (_SHORTEST_STRETCH * _STRETCHES_OF_THAT)).bit_length()
    first = step - step % length
    return range(first, first + length)


def is_last_counted_step(step: int) -> bool:
    """Of its stretch."""
    return not (step + 1) % _SHORTEST_STRETCH and step == stretch_at(step)[-1]


class Tally(NamedTuple):
    """What happened in some steps."""

    events: Mapping[Cause, int] = {}
    missed: int = 0  # clips, because of a limit
    episodes: int = 0  # that ended

    def plus(self, other: Tally) -> Tally:
        events = dict(self.events)
        for cause, count in other.events.items():
            events[cause] = events.get(cause, 0) + count
        return Tally(events, self.missed + other.missed, self.episodes + other.episodes)


class _Counted(NamedTuple):
    place: tuple[int, int] = (-1, -1)  # of the newest rows that it has
    total: Tally = Tally()
    lines: tuple[CountsLine, ...] = ()  # of the earlier stretches
    steps: range = range(0)  # of the newest one, so far
    newest: Tally = Tally()


class Counts:
    """It outlasts an env. Taking rows in is one assignment, so any thread may read `total`."""

    def __init__(
        self, events: Sequence[Event], save: Callable[[Sequence[CountsLine]], None]
    ) -> None:
        self._events, self._save = events, save
        self._has_flags = any(event.when is not None for event in events)
        self._counted = self._saved = _Counted()
        self._stretch, self._save_at = range(0), 0.0

    @property
    def total(self) -> Tally:
        return self._counted.total

    def add(self, place: tuple[int, int], step: int, steps: int, tally: Tally) -> None:
        """Take in so many `steps` of one stretch, from `step` on. Other rows than steps have none.

        `place` grows from call to call, except that one may come again after an interrupt.
        """
        earlier, total, lines, so_far, newest = self._counted
        if place <= earlier:
            return
        if steps and (step not in self._stretch or step < so_far.stop):
            lines, so_far, newest = self._lines(), range(step, step), Tally()
        if tally.events or tally.episodes:
            total, newest = total.plus(tally), newest.plus(tally)
        so_far = range(so_far.start, step + steps) if steps else so_far
        self._counted = _Counted(place, total, lines, so_far, newest)
        if so_far and so_far.start not in self._stretch:
            self._stretch = stretch_at(so_far.start)
        if so_far.stop == self._stretch.stop or time.monotonic() > self._save_at:
            self.save()

    def save(self) -> None:
        """Nothing is written until something has happened."""
        counted, self._save_at = self._counted, time.monotonic() + _SECONDS_BETWEEN_SAVES
        has_news = counted is not self._saved and (counted.total.events or counted.total.episodes)
        if has_news and self._has_flags:
            self._save(self._lines())
            self._saved = counted

    def by_name(self, tally: Tally) -> Counter[str]:
        counts: Counter[str] = Counter()
        for (event, cause), count in tally.events.items():
            name = self._events[event].name
            counts[name if cause is None else f"{name}/{cause}"] += count
        return +counts

    def _lines(self) -> tuple[CountsLine, ...]:
        *_, lines, steps, newest = self._counted
        if not (steps or newest.events):
            return lines
        first, last = steps.start, max(steps.start, steps.stop - 1)
        line = CountsLine(first, last, int(time.time()), newest.episodes, self.by_name(newest))
        return (*lines, line)
