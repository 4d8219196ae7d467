"""Keeping the history and watching for events, without waiting for the device."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.canvas import Picture
from torchrec_video.compose.history import History
from torchrec_video.compose.overlays.values import FrameValues
from torchrec_video.composer import Composer
from torchrec_video.schedule.episodes import Array, EpisodeStats
from torchrec_video.schedule.event_scheduler import (
    MAX_GRID_ENVS,
    RESET_PICTURE,
    EventScheduler,
    Moment,
)
from torchrec_video.schedule.events import evaluate
from torchrec_video.schedule.info import StepInfo
from torchrec_video.schedule.scheduler import Close, OpenClip, Progress
from torchrec_video.settings import Settings
from torchrec_video.step import Batch, Pictures, Reset, Step
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.threads.problems import Problems

# Takes the episodes' table and some masks.
Read = Callable[[np.ndarray, dict[Any, np.ndarray]], None]


class _Unread(NamedTuple):
    """Flags on their way to the host, and what to do once they are there."""

    serial: int
    table: HostCopy  # the episodes' four rows, and then one for each mask
    masks: list[Any]
    read: Read


class EventCapture:
    """Each step stores its pictures at once. Its flags are read in order, as they arrive."""

    def __init__(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        composer: Composer,
        problems: Problems,
    ) -> None:
        self._settings, self._batch, self._progress = settings, batch, progress
        self._composer = composer
        self._problems = problems
        self._scheduler = EventScheduler(settings.events, settings.schedule, batch.envs, progress)
        self._history: History | None = None
        self._unread: collections.deque[_Unread] = collections.deque()
        self._serial = 0
        self._has_gap = True  # the history lacks the picture before the next one
        self._newest_is_reset = False
        self._slot_has_resets = False  # the newest slot shows the next episode for withheld rows
        self._everyone = np.ones(len(batch.envs), bool)
        self._zeros = np.zeros(len(batch.envs), int)
        self._current = self._zeros  # each env's picture, as far as is read

    def step(
        self,
        step: Step,
        stepped: Array,
        episodes: EpisodeStats,
        values: FrameValues,
        info: StepInfo | None,
        is_fetched: bool,
    ) -> None:
        """`is_fetched` says that a triggered clip takes these pictures too."""
        if not self._progress.enabled:
            return self._pause()
        is_raw = step.moved is None and not is_fetched
        self._slot_has_resets = is_raw and not step.pictures.is_rendered
        views = step.pictures.fetch_new() if is_raw else step.pictures.fetch()
        follows_gap = self._has_gap
        serial = self._store(step.pictures, views, self._serial + 1)
        self._newest_is_reset = False
        self._composer.expect_clips()  # a crash can make one at any time
        masks: dict[str | int, Array] = {
            "rows": stepped if step.first is None else stepped | episodes.own(step.first)
        }
        masks |= {} if step.withheld is None else {"withheld": step.withheld}
        for index, event in enumerate(self._settings.events):
            try:
                masks |= {} if event.when is None else {index: evaluate(event, step.values)}
            except ValueError as error:  # raised once the step is recorded
                self._problems.add(error)
        if info:
            info.hold()
        number, start = self._progress.steps, self._progress.start
        request, start.served = None if start.served else start, True
        # By the time that late flags arrive, a function for `step=` would give a later step.
        is_late = self._history is not None and self._history.late_steps
        label = self._composer.step_of(number) if is_late else None

        def read(table: np.ndarray, found: dict[Any, np.ndarray]) -> None:
            rows, withheld = found.pop("rows"), found.pop("withheld", None)
            if withheld is None or follows_gap:
                self._current = self._all_at(serial)
            else:
                self._current = np.where(withheld, self._current, serial)
            if withheld is not None and follows_gap:  # there is no earlier picture to repeat
                rows = rows & ~withheld
            moment = Moment(serial, number, True, rows, self._current, table, values, info)
            self._scheduler.add(moment, found, request)
            for clip in self._scheduler.opened:
                clip.step = self._composer.step_of(number) if label is None else label
                clip.has_final_step = True

        return self._send(episodes, masks, read)

    def reset(self, reset: Reset, episodes: EpisodeStats, values: FrameValues) -> None:
        if reset.pictures is None or not self._progress.enabled:
            return
        mask, serial, painted = reset.mask, self._serial, None
        if mask is None or self._history is None:
            views = reset.pictures.fetch_new()
            serial = self._store(reset.pictures, views, serial + (not self._newest_is_reset))
            self._newest_is_reset, self._slot_has_resets = True, False
        elif not (reset.automatic and self._slot_has_resets):
            rows = mask.nonzero().flatten().tolist() if mask.is_cpu else None
            if rows == []:
                return
            views = reset.pictures.fetch_new(rows)
            painted = self._history.painted(self._paint(reset.pictures, views))

        def read(table: np.ndarray, found: dict[Any, np.ndarray]) -> None:
            rows = found.get("rows", self._everyone)
            if not rows.any():
                return
            if painted is not None and self._history is not None:
                self._history.store_resets(np.flatnonzero(rows).tolist(), painted)
            place = serial if painted is None else RESET_PICTURE
            self._current = np.where(rows, place, self._current)
            moment = Moment(serial, None, mask is None, rows, self._current, table, values)
            self._scheduler.add(moment, {}, None)

        self._send(episodes, {} if mask is None else {"rows": mask}, read)

    def end(self, episodes: EpisodeStats, outcomes: FrameValues) -> None:
        self._send(episodes, {}, lambda table, _: self._scheduler.end(table, outcomes))

    def flush(self) -> None:
        self._read(wait_until=self._serial)

    def cut(self) -> None:
        self.flush()
        self._scheduler.cut()
        self._run()

    def close(self, has_crashed: bool) -> None:
        """Free the history, after a cut."""
        if has_crashed:
            self._scheduler.crash()
            self._run()
        self._scheduler.forget()
        self._history, self._has_gap = None, True

    def _pause(self) -> None:
        self._has_gap = True
        self.flush()
        self._scheduler.forget()
        self._run()

    def _all_at(self, serial: int) -> np.ndarray:
        return self._zeros + serial

    def _store(self, pictures: Pictures, views: list[Tensor], serial: int) -> int:
        if self._history is not None:  # the slot's old pictures must no longer be needed
            is_overwritten = serial == self._serial
            self._read(
                wait_until=serial if is_overwritten else serial - 1 - self._history.late_steps
            )
        painted = self._paint(pictures, views)
        if self._history is None:
            if len(views[0]) != len(self._batch.envs):
                raise ValueError(
                    "The env gives one image for the whole batch, so events cannot have clips of "
                    "their own envs. Pass envs=1, or give an image for each env."
                )
            envs = len(self._batch.envs)
            self._history = History(self._settings, pictures.sources, views, painted, envs)
            self._current = self._all_at(serial)
        self._history.store(serial, painted)
        self._serial, self._has_gap = serial, False
        return serial

    def _paint(self, pictures: Pictures, views: list[Tensor]) -> list[Picture]:
        shapes = [view.shape[1:] for view in views]
        if self._history is not None and shapes != self._history.shapes:
            raise ValueError(
                f"The pictures changed from {[list(s[-2:]) for s in self._history.shapes]} to "
                f"{[list(s[-2:]) for s in shapes]}, and the history has one size. Call close() "
                "before they change."
            )
        return self._composer.palettes.pictures(pictures.sources, views, self._batch.bounds)

    def _send(self, episodes: EpisodeStats, masks: dict[Any, Array], read: Read) -> None:
        self._unread.append(
            _Unread(self._serial, HostCopy(episodes.table(*masks.values())), list(masks), read)
        )
        self._read(wait_until=-1)

    def _read(self, wait_until: int) -> None:
        """Read the flags that have arrived, and wait for those up to this serial number."""
        unread = self._unread
        while unread and (unread[0].serial <= wait_until or unread[0].table.has_arrived()):
            _, copy, masks, read = unread.popleft()
            table = copy.get().numpy()
            read(table[:4].copy(), dict(zip(masks, table[4:] != 0, strict=True)))
            self._run()

    def _run(self) -> None:
        self._scheduler.opened.clear()
        commands, self._scheduler.commands = self._scheduler.commands, []
        for command in commands:
            if isinstance(command, Close):
                self._composer.close(command.clip)
                continue
            assert self._history is not None
            clip, moment = command
            rows = slice(MAX_GRID_ENVS) if clip.env is None else slice(clip.row, clip.row + 1)
            values = functools.partial(self._values_of, moment, clip, rows)
            views = self._history.views(clip.row, moment.pictures[rows])
            self._composer.write([clip], self._history.sources, views, values, is_from_history=True)

    def _values_of(self, moment: Moment, clip: OpenClip, rows: slice) -> FrameValues:
        values = {name: column[rows] for name, column in moment.values.items()}
        if values:
            values["env"] = torch.tensor(self._batch.envs[rows], device="cpu")
        if "outcome" in values and clip.env is not None:  # a grid's borders linger
            values["outcome"] = torch.tensor([moment.episode(clip.row).outcome], device="cpu")
        return values
