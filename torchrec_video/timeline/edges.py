"""Where each event's flags turn true, and whether its limit leaves room for a clip there."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from torchrec_video.timeline.events import Event, period_of
from torchrec_video.timeline.row import Mask, Row, if_any
from torchrec_video.timeline.stretch import Quiet, Steps


class Edges:
    """Events go by their number, which is also the name of their flags in a row or a block."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.was_true: list[Mask | None] = [None] * len(events)
        self._events = events
        self._saved_at = [collections.deque[int](maxlen=event.limit) for event in events]
        self._room_from = [0] * len(events)  # the first step on which each has room

    def rising(self, index: int, row: Row) -> tuple[Mask | None, Mask | None]:
        """The envs that turn true on this row, and the `was_true` to set once they are served."""
        was, now = self.was_true[index], if_any(row.columns.get(index) if row.is_watched else None)
        if was is None and now is None:
            return None, None
        stepped = row.moved
        if row.follows_gap and row.withheld is not None:  # there is no picture to repeat
            stepped = ~row.withheld if stepped is None else stepped & ~row.withheld
        if was is not None and row.restarted is not None:  # a new episode's failure is a new event
            was = was & ~row.restarted
        if now is None:
            if index in row.columns:
                was = None if was is None or stepped is None else was & ~stepped
            return None, if_any(was)
        if stepped is not None and row.kind == "step":
            now = now & stepped
        rising = now.copy() if was is None else now & ~was
        return rising, if_any(now if was is None or stepped is None else now | (was & ~stepped))

    def room(self, index: int, step: int) -> int:
        event = self._events[index]
        return event.limit - sum(at > step - period_of(event) for at in self._saved_at[index])

    def note_clip(self, index: int, step: int) -> None:
        self._saved_at[index].append(step)
        self._note_room(index)

    def go_back_to(self, step: int) -> None:
        """After a checkpoint was loaded, the clips of later steps use up no limit."""
        for index, saved_at in enumerate(self._saved_at):
            while saved_at and saved_at[-1] >= step:
                saved_at.pop()
            self._note_room(index)

    def may_rise(self, flags: Mapping[Hashable, np.ndarray], at: int, step: int) -> bool:
        """Whether an event with room is true on this step, which is `at` in a block's `flags`."""
        for index, first in enumerate(self._room_from):
            if first <= step and index in flags and np.count_nonzero(flags[index][at]):
                return True
        return False

    def is_true_with_room(self, step: int) -> bool:
        pairs = zip(self._room_from, self.was_true, strict=True)
        return any(first <= step and was is not None for first, was in pairs)

    def look_ahead(self, steps: Steps, count: int, missed: int) -> Quiet:
        """What `rising` would find in the first `count` steps, up to one that has room too."""
        edges: dict[int, tuple[Mask, Mask]] = {}
        for index, was in enumerate(self.was_true):
            if index not in steps.columns or not (flags := steps.columns[index][:count]).any():
                continue
            rising = flags if steps.restart_as_they_end else flags & steps.moved[:count]
            stays = rising > steps.restarted[:count]
            if was is not None or stays.any():  # which the flags of an end never do
                earlier = np.zeros_like(stays[0]) if was is None else was
                rising = rising > np.vstack([earlier, stays[:-1]])
            edges[index] = rising, stays
            first = max(0, self._room_from[index] - steps.rows[0].step)
            if first < count and len(opening := np.flatnonzero(rising[first:].any(1))):
                count = first + int(opening[0])
        if not count:
            return Quiet(0, events_missed=missed)
        was_true = [None if n in steps.columns else was for n, was in enumerate(self.was_true)]
        for index, (rising, stays) in edges.items():
            was_true[index] = if_any(stays[count - 1].copy())
            missed += int(np.count_nonzero(rising[:count]))
        return Quiet(count, tuple(was_true), missed)

    def _note_room(self, index: int) -> None:
        event, saved_at = self._events[index], self._saved_at[index]
        is_full = len(saved_at) == event.limit
        self._room_from[index] = saved_at[0] + period_of(event) if is_full else 0
