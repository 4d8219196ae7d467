"""Frames and ends of clips on their way from the env's thread to the preparing thread."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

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
    """The end of a clip."""

    clip: OpenClip
    ending: Ending


class Call(NamedTuple):
    """Any other work for the preparing thread that must keep its place among the frames."""

    clip: OpenClip | None
    task: Task


Item = Tiled | Past | Close | Call


class _Leaving(NamedTuple):
    """Some items that have become tasks, and are being submitted."""

    tasks: collections.deque[Task]
    size: int  # the bytes of their frames
    closes: int  # the clips that they end


class Outbox:
    """Holds frames and other work until they can go to the preparing thread.

    An item is `waiting` while late news may still change it. It is then settled, and `ready` until
    the backlogs have room.

    Each change is one assignment, so an interrupt neither loses an item nor repeats one.
    """

    def __init__(self, preparer: Preparer) -> None:
        self.waiting: list[Item] = []
        self.ready: list[Item] = []
        self._preparer = preparer
        self._leaving: _Leaving | None = None

    def add(self, ready: Sequence[Item], waiting: Sequence[Item] = ()) -> None:
        """Append items that are `ready` to leave, and items that are `waiting` for late news."""
        self.ready, self.waiting = [*self.ready, *_settled(ready)], [*self.waiting, *waiting]

    def call(self, task: Callable[..., None], *args: object) -> None:
        """Have the preparing thread run this after the items that are ready."""
        self.add([Call(None, functools.partial(task, *args))])

    def settle(self, clips: Collection[OpenClip] | None = None) -> None:
        """Make these clips' items ready, as no more news will come for them. `None` is all."""
        if not self.waiting:
            return
        going, staying = [], []
        for item in self.waiting:
            if clips is None or item.clip in clips:
                going.append(item)
            else:
                staying.append(item)
        self.ready, self.waiting = self.ready + _settled(going), staying

    def make_way(self, clips: Collection[OpenClip], awaits_policy: bool) -> None:
        """Settle these clips' frames. Other canvases go too, unless the policy will add to them."""
        going = set(clips)
        if not awaits_policy:
            for item in self.waiting:
                if isinstance(item, Tiled):
                    going.add(item.clip)
        self.settle(going)

    def close(self, closes: Sequence[Close], awaits_policy: bool) -> None:
        """Append the ends of some clips, after their frames.

        A clip that ends within an episode waits until the policy has seen its last picture.
        """
        with_waiting_items = {item.clip for item in self.waiting}
        now, later = [], []
        for close in closes:
            has_episode_ended = close.clip.episode and close.clip.episode.outcome
            if awaits_policy and close.clip in with_waiting_items and not has_episode_ended:
                later.append(close)
            else:
                now.append(close)
        if now:
            self.make_way([close.clip for close in now], awaits_policy)
        closing_later = {close.clip for close in later}
        openings: list[Item] = []
        staying: list[Item] = []
        for item in self.waiting:
            if isinstance(item, Call) and item.clip in closing_later:
                openings.append(item)
            else:
                staying.append(item)
        self.ready, self.waiting = [*self.ready, *openings, *now], [*staying, *later]

    def settle_closed(self) -> None:
        """Finish the clips that have ended, though their last frames lack the policy's values."""
        self.settle({item.clip for item in self.waiting if isinstance(item, Close)})

    def drop_history_frames(self) -> None:
        """Forget the frames whose pictures are still in the history."""
        self.ready = [item for item in self.ready if not isinstance(item, Past)]
        self.waiting = [item for item in self.waiting if not isinstance(item, Past)]

    def is_urgent(self, slots_ahead: int = 2) -> bool:
        """Say whether an item holds a canvas, or has a row that the ring is about to reuse."""
        for item in self.ready:
            if isinstance(item, Past):
                reused = item.history.newest_serial + slots_ahead - item.history.ring.slots
                if any(row.serial <= reused and row.has_slot_pictures for row, _ in item.places):
                    return True
            elif item.clip is None or not item.clip.is_from_history:
                return True
        return False

    def send(self, regardless_of_room: bool = False) -> None:
        """Submit the ready items while the backlogs have room.

        `regardless_of_room` submits exactly one batch of them, even to a full backlog.
        """
        preparer = self._preparer
        while self._leaving or (self.ready and (regardless_of_room or not preparer.is_full)):
            if self._leaving is None:
                items, size = self._next_items()
                closes = 0
                for item in items:
                    if isinstance(item, Close):
                        closes += 1
                leaving = _Leaving(self._tasks(items), size, closes)
                self._leaving, self.ready = leaving, self.ready[len(items) :]
            tasks, size, closes = self._leaving
            preparer.submit(tasks, size)  # it empties `tasks`, so a second try does no harm
            self._leaving = None
            preparer.count(size, closes)
            if regardless_of_room:
                return

    def _next_items(self) -> tuple[list[Item], int]:
        """Return as many ready items as fit the backlog, and their bytes.

        They have at least one frame if there is any, and take pictures from only one history.
        """
        room = min(self._preparer.frame_backlog.room, BACKLOG_BYTES // 4)
        total = 0
        history: History | None = None
        items = self.ready[:_MAX_BATCH_ITEMS]
        for count, item in enumerate(items):
            size = 0
            has_other_history = False
            if isinstance(item, Past):
                size = item.history.frame_bytes * len(item.places)
                if history is None:
                    history = item.history
                has_other_history = item.history is not history
            elif isinstance(item, Tiled) and item.cell == 0:  # a stack's canvases count once
                size = sum(slot.nbytes for slot in item.slots.values())
            if total and size and (total + size > room or has_other_history):
                return items[:count], total
            total += size
        return items, total

    def _tasks(self, items: list[Item]) -> collections.deque[Task]:
        """Turn items into the preparing thread's tasks, with one gather for all past frames."""
        preparer = self._preparer
        past = [item for item in items if isinstance(item, Past)]
        if past:
            gathered = past[0].history.gather([place for item in past for place in item.places])
        tasks: collections.deque[Task] = collections.deque()
        taken = 0  # of the gathered pictures
        for _, run in itertools.groupby(items, _canvas_of):
            stack = list(run)
            first = stack[0]
            if isinstance(first, Tiled):
                cells = {frame.clip: frame.cell for frame in stack if isinstance(frame, Tiled)}
                places = None if first.clip.env is None else [clip.place for clip in cells]
                for group, slot in first.slots.items():
                    tasks.append(
                        functools.partial(preparer.write, group, slot, cells, first.values, places)
                    )
            elif isinstance(first, Past):
                tasks.append(functools.partial(self._write_past, first, gathered, taken))
                taken += len(first.places)
            elif isinstance(first, Close):
                ticket = preparer.clip_backlog.ticket()
                tasks.append(functools.partial(preparer.close, first.clip, first.ending, ticket))
            else:
                tasks.append(first.task)
        return tasks

    def _write_past(self, past: Past, gathered: HostCopy, start: int) -> None:
        """Write the frames whose gathered pictures begin at `start`, on the preparing thread."""
        envs = len(past.places) // len(past.rows)
        for index, row in enumerate(past.rows):
            part = slice(start + index * envs, start + (index + 1) * envs)
            values = past.values.of_frame(row, past.until) if past.values else {}
            self._preparer.write_past(past.clip, past.history.pictures(gathered, part), values)


def _canvas_of(item: Item) -> Hashable:
    """Return a key that only the frames of one stack share."""
    if isinstance(item, Tiled):
        return id(item.slots), id(item.values)
    return id(item)


def _settled(items: Sequence[Item]) -> list[Item]:
    """Return the items with their values fixed as they are now."""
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
