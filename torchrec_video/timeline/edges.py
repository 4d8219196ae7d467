"""Where each event's flags turn true, and whether its limit leaves room for a clip there."""

from __future__ import annotations

import collections
import functools
import operator
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from torchrec_video.steps.masks import any_of, if_any
from torchrec_video.timeline.blocks.stretch import Quiet, Steps
from torchrec_video.timeline.counts import Tally
from torchrec_video.timeline.events import Cause, ClockedEvent, Event, period_of
from torchrec_video.timeline.row import Mask, Row

Masks = dict[Cause, Mask]  # none of which is empty


class Edges:
    """Finds where flags turn true. Each cause has its own edges and its own limit."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.was_true: Masks = {}
        self._events = events
        self._saved_at: dict[Cause, collections.deque[int]] = {}
        self._room_from: dict[Cause, int] = {}  # the first step with room, if that is not 0
        self._waits_until: dict[Cause, float] = {}  # for those of a `ClockedEvent`

    def rising(self, row: Row) -> tuple[Masks, Masks]:
        """Return the envs that turn true on this row, and the `was_true` to set after that."""
        flags = {key: x for key, x in row.columns.items() if type(key) is Cause and row.is_watched}
        if not (flags or self.was_true):
            return {}, {}
        stepped = row.moved
        asked = {cause.event for cause in flags}
        rising: dict[Cause, Mask | None] = {}
        stays: dict[Cause, Mask | None] = {}
        for cause in flags | self.was_true:
            was, now = self.was_true.get(cause), if_any(flags.get(cause))
            if was is not None and row.restarted is not None:  # a new episode's is a new event
                was = was & ~row.restarted
            if now is not None and stepped is not None:
                now = now & stepped
            if now is not None:
                rising[cause] = now.copy() if was is None else now & ~was
            if was is not None and cause.event in asked:  # only envs that stood still keep theirs
                was = None if stepped is None else was & ~stepped
            stays[cause] = any_of([was, now])
        return _not_empty(rising), _not_empty(stays)

    def served(self, rising: Masks, envs: Mask, step: int) -> Iterator[tuple[int, Cause]]:
        """Yield the `envs` that get a clip, each with the first of its causes that has room."""
        room = {cause: left for cause in rising if (left := self._room(cause, step)) > 0}
        if not room:
            return
        order = np.arange(len(envs))
        if any(cause.name is not None for cause in rising):  # simulators give terrains out by index
            order = np.random.RandomState(step % 2**32).permutation(order)
        while room:
            order = order[(envs & np.logical_or.reduce([rising[cause] for cause in room]))[order]]
            if not len(order):
                return
            env, order = int(order[0]), order[1:]
            cause = next(cause for cause in room if rising[cause][env])
            yield env, cause
            room[cause] -= 1
            if not room[cause]:
                del room[cause]

    def note_clip(self, cause: Cause, step: int) -> None:
        """Count a clip against its cause's limit."""
        event = self._events[cause.event]
        self._saved_at.setdefault(cause, collections.deque(maxlen=event.limit)).append(step)
        if isinstance(event, ClockedEvent):
            self._waits_until[cause] = time.monotonic() + event.seconds_to_wait()
        self._note_room(cause)

    def read_clock(self) -> None:
        """Give room to the causes that have waited long enough."""
        for cause, due in list(self._waits_until.items()):
            if time.monotonic() >= due:
                del self._waits_until[cause]
                self._note_room(cause)

    def go_back_to(self, step: int) -> None:
        """Forget the clips from this step on, so that after a checkpoint they use up no limit."""
        for cause, saved_at in self._saved_at.items():
            while saved_at and saved_at[-1] >= step:
                saved_at.pop()
            self._note_room(cause)

    def may_rise(self, flags: Sequence[tuple[Cause, np.ndarray]], at: int, step: int) -> bool:
        """Say whether a cause with room is true on this step, which is `at` in a block's flags."""
        for cause, column in flags:
            if self._room_from.get(cause, 0) <= step and np.count_nonzero(column[at]):
                return True
        return False

    def is_true_with_room(self, step: int) -> bool:
        return any(self._room_from.get(cause, 0) <= step for cause in self.was_true)

    def look_ahead(self, steps: Steps, count: int) -> Quiet:
        """Do what `rising` would for the first `count` steps, up to one that could open a clip."""
        causes = [key for key in steps.columns if type(key) is Cause]
        edges: dict[Cause, tuple[Mask, Mask]] = {}
        for cause in causes:
            if not (flags := steps.columns[cause][:count]).any():
                continue
            rising = flags if steps.restart_as_they_end else flags & steps.moved[:count]
            stays, was = rising > steps.restarted[:count], self.was_true.get(cause)
            if was is not None or stays.any():  # which the flags of an end never do
                earlier = np.zeros_like(stays[0]) if was is None else was
                rising = rising > np.vstack([earlier, stays[:-1]])
            edges[cause] = rising, stays
            first = max(0, self._room_from.get(cause, 0) - steps.rows[0].step)
            if first < count and len(opening := np.flatnonzero(rising[first:].any(1))):
                count = first + int(opening[0])
        if not count:
            return Quiet(0)
        asked = {cause.event for cause in causes}
        was_true = {cause: was for cause, was in self.was_true.items() if cause.event not in asked}
        was_true |= _not_empty({cause: x[count - 1].copy() for cause, (_, x) in edges.items()})
        risen = {cause: rising[:count] for cause, (rising, _) in edges.items()}
        tally = _tally_without_clips(risen, steps.episodes_ended(count))
        return Quiet(count, was_true, tally, risen)

    def _room(self, cause: Cause, step: int) -> int:
        if cause in self._waits_until:
            return 0
        event, saved_at = self._events[cause.event], self._saved_at.get(cause, ())
        return event.limit - sum(at > step - period_of(event) for at in saved_at)

    def _note_room(self, cause: Cause) -> None:
        event, saved_at = self._events[cause.event], self._saved_at[cause]
        if cause in self._waits_until:
            self._room_from[cause] = sys.maxsize
        elif len(saved_at) == event.limit:
            self._room_from[cause] = saved_at[0] + period_of(event)
        else:
            self._room_from[cause] = 0


def _not_empty(masks: Mapping[Cause, Mask | None]) -> Masks:
    return {cause: x for cause, x in masks.items() if x is not None and np.count_nonzero(x)}


def _tally_without_clips(risen: Mapping[Cause, Mask], episodes: int) -> Tally:
    """Count events that got no clip. An env that has several causes at once has missed one."""
    events = {cause: int(np.count_nonzero(envs)) for cause, envs in risen.items()}
    missed = 0
    for index in {cause.event for cause in risen}:
        own = [cause for cause in risen if cause.event == index]
        if len(own) == 1:
            missed += events[own[0]]
        else:
            envs = functools.reduce(operator.or_, (risen[cause] for cause in own))
            missed += int(np.count_nonzero(envs))
    return Tally(events, missed, episodes)
