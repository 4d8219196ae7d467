"""Frames and ends of clips on their way from the env's thread to the preparing thread."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.deliver.delivery import Ending
from torchrec_video.deliver.preparer import BACKLOG_BYTES, Preparer, Task
from torchrec_video.encode.frame_pool import Slot
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline.history import History, Place
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.scheduler import OpenClip
from torchrec_video.timeline.values import PastValues

_MAX_BATCH_ITEMS = 256


class Tiled(NamedTuple):
    """A frame that is on its canvases already. Several clips' frames may be stacked there."""

    clip: OpenClip
    slots: dict[CanvasGroup, Slot]
    cell: int
    values: FrameValues


class Past(NamedTuple):
    """Some frames whose pictures are still in the history."""

    clip: OpenClip
    history: History
    rows: list[Row]
    places: list[Place]  # frame by frame
    values: PastValues | None
    until: int = 0  # the newest row whose news its values take in


class Close(NamedTuple):
    clip: OpenClip
    ending: Ending


class Call(NamedTuple):
    """Any other work for the preparing thread that must keep its place among the frames."""

    clip: OpenClip | None
    task: Task


Item = Tiled | Past | Close | Call


class Outbox:
    """An item waits while late news may still change it, and then until the backlogs have room.

    Each change is one assignment, so an interrupt neither loses an item nor repeats one.
    """

    def __init__(self, preparer: Preparer) -> None:
        self.waiting: list[Item] = []
        self.ready: list[Item] = []
        self._preparer = preparer
        self._leaving: tuple[collections.deque[Task], int, int] | None = None

    def add(self, ready: Sequence[Item], waiting: Sequence[Item] = ()) -> None:
        self.ready, self.waiting = [*self.ready, *_settled(ready)], [*self.waiting, *waiting]

    def call(self, task: Callable[..., None], *args: Any) -> None:
        self.add([Call(None, functools.partial(task, *args))])

    def settle(self, clips: Collection[OpenClip] | None = None) -> None:
        """No more news will come for these clips' frames, or for any."""
        if self.waiting:
            staying = [] if clips is None else [x for x in self.waiting if x.clip not in clips]
            going = _settled([x for x in self.waiting if clips is None or x.clip in clips])
            self.ready, self.waiting = self.ready + going, staying

    def make_way(self, clips: Collection[OpenClip], awaits_policy: bool) -> None:
        """Settle these clips' frames. Other canvases go too, unless the policy will add to them."""
        tiled = () if awaits_policy else [x.clip for x in self.waiting if isinstance(x, Tiled)]
        self.settle({*clips, *tiled})

    def close(self, closes: Sequence[Close], awaits_policy: bool) -> None:
        """A clip that ends within an episode waits until the policy has seen its last picture."""
        unseen = {item.clip for item in self.waiting if awaits_policy}
        later = [
            x
            for x in closes
            if x.clip in unseen and not (x.clip.episode and x.clip.episode.outcome)
        ]
        now = [close for close in closes if close not in later]
        if now:
            self.make_way([close.clip for close in now], awaits_policy)
        closing = {close.clip for close in later}
        opening = [x for x in self.waiting if isinstance(x, Call) and x.clip in closing]
        staying = [x for x in self.waiting if not (isinstance(x, Call) and x.clip in closing)]
        self.ready, self.waiting = [*self.ready, *opening, *now], [*staying, *later]

    def settle_closed(self) -> None:
        """Finish the clips that have ended, though their last frames lack the policy's values."""
        self.settle({item.clip for item in self.waiting if isinstance(item, Close)})

    def drop_history_frames(self) -> None:
        self.ready = [item for item in self.ready if not isinstance(item, Past)]
        self.waiting = [item for item in self.waiting if not isinstance(item, Past)]

    def is_urgent(self, slots_ahead: int = 2) -> bool:
        """Whether an item holds a canvas, or has a row that the ring is about to reuse."""
        for item in self.ready:
            if isinstance(item, Past):
                reused = item.history.newest_serial + slots_ahead - item.history.ring.slots
                if any(row.serial <= reused and row.has_slot_pictures for row, _ in item.places):
                    return True
            elif item.clip is None or not item.clip.is_from_history:
                return True
        return False

    def send(self, regardless_of_room: bool = False) -> None:
        preparer = self._preparer
        while self._leaving or (self.ready and (regardless_of_room or not preparer.is_full)):
            if self._leaving is None:
                items, size = self._next_items()
                batch = self._tasks(items), size, sum(isinstance(item, Close) for item in items)
                self._leaving, self.ready = batch, self.ready[len(items) :]
            tasks, size, closes = self._leaving
            preparer.submit(tasks, size)  # it empties `tasks`, so a second try does no harm
            self._leaving = None
            preparer.count(size, closes)
            if regardless_of_room:
                return

    def _next_items(self) -> tuple[list[Item], int]:
        """As many as fit the backlog, and their bytes."""
        room, total, history = min(self._preparer.frame_backlog.room, BACKLOG_BYTES // 4), 0, None
        items = self.ready[:_MAX_BATCH_ITEMS]
        for count, item in enumerate(items):
            size = 0
            if isinstance(item, Past):
                size, history = item.history.frame_bytes * len(item.places), history or item.history
            elif isinstance(item, Tiled) and not item.cell:
                size = sum(slot.nbytes for slot in item.slots.values())
            if (
                total
                and size
                and (total + size > room or getattr(item, "history", history) is not history)
            ):
                return items[:count], total
            total += size
        return items, total

    def _tasks(self, items: list[Item]) -> collections.deque[Task]:
        preparer, tasks = self._preparer, collections.deque[Task]()
        past = [item for item in items if isinstance(item, Past)]
        gathered: Any = past and past[0].history.gather([p for x in past for p in x.places])
        taken = 0
        for _, run in itertools.groupby(items, _canvas_of):
            first, *_ = stack = list(run)
            if isinstance(first, Tiled):
                cells = {frame.clip: frame.cell for frame in stack if isinstance(frame, Tiled)}
                places = None if first.clip.env is None else [clip.place for clip in cells]
                tasks += [
                    functools.partial(preparer.write, *pair, cells, first.values, places)
                    for pair in first.slots.items()
                ]
            elif isinstance(first, Past):
                tasks.append(functools.partial(self._write_past, first, gathered, taken))
                taken += len(first.places)
            elif isinstance(first, Close):
                tasks.append(
                    functools.partial(preparer.close, *first, preparer.clip_backlog.ticket())
                )
            else:
                tasks.append(first.task)
        return tasks

    def _write_past(self, past: Past, gathered: HostCopy, start: int) -> None:
        """On the preparing thread."""
        envs = len(past.places) // len(past.rows)
        for index, row in enumerate(past.rows):
            part = slice(start + index * envs, start + (index + 1) * envs)
            values = past.values.of_frame(row, past.until) if past.values else {}
            self._preparer.write_past(past.clip, past.history.pictures(gathered, part), values)


def _canvas_of(item: Item) -> Any:
    return (id(item.slots), id(item.values)) if isinstance(item, Tiled) else id(item)


def _settled(items: Sequence[Item]) -> list[Item]:
    """With the values as they are now."""
    copies: dict[int, FrameValues] = {}
    settled = []
    for item in items:
        if isinstance(item, Tiled) and item.values:
            if id(item.values) not in copies:
                copies[id(item.values)] = dict(item.values)
            item = item._replace(values=copies[id(item.values)])
        elif isinstance(item, Past) and item.values:
            item = item._replace(until=item.values.feed())
        settled.append(item)
    return settled
