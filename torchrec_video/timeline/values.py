"""The values that a frame's overlays show and its clip saves, worked out from the rows."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from torchrec_video.compose.overlays.curves import Curve
from torchrec_video.compose.overlays.entries import (
    NO_ENV,
    Entry,
    FrameValues,
    as_floats,
)
from torchrec_video.compose.overlays.outcome import TERMINATED, TRUNCATED
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.step import Batch
from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.frame_data import FrameData, where_rows
from torchrec_video.timeline.history import History
from torchrec_video.timeline.inputs import REWARD
from torchrec_video.timeline.placing import HostColumns, Placed, placed_entries
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Captions, Episodes, Row
from torchrec_video.timeline.settings import Settings

_MAX_OPEN_FRAMES = 64  # only resets with no step between them add more than two


class ValueReader:
    """Takes in rows, and gives the values of a frame of some envs. It changes no array in place.

    A step's results go on the frame that it produces. What the policy wrote goes on the frame
    before, so a frame's values stay open until the next step. An outcome stays on show for
    `linger_steps`, or if that is 0 until the next episode.
    """

    def __init__(
        self, settings: Settings, needs: Needs, batch: Batch, envs: range, linger_steps: int
    ) -> None:
        self._needs, self._linger_steps = needs, linger_steps
        self._envs = slice(envs.start, envs.stop)
        self._data = FrameData() if settings.saves_numbers else None
        self._has_success = bool(settings.success)
        self._labels = np.array([NO_ENV] if batch.is_viewport else batch.envs[self._envs])
        self._episodes = Episodes.starting_at([0] * len(envs))
        self._shown: FrameValues = {}  # entries and captions, for each env's current picture
        self._next_captions: FrameValues = {}  # for envs that have reset themselves
        self._curves: dict[Entry, Curve] = {}
        self._open: collections.deque[FrameValues] = collections.deque(maxlen=_MAX_OPEN_FRAMES)
        self._steps = 0
        self._first = 0  # the index of the first row whose entries it gets, if it lacks any
        self._last_outcome: np.ndarray = np.zeros(len(envs), np.int8)
        self._last_success: np.ndarray = np.zeros(len(envs), bool)
        self._ended_at: np.ndarray = np.zeros(len(envs), int)

    def take(self, row: Row, columns: HostColumns) -> None:
        """Take in a row. `columns` has these envs' part of its entries."""
        envs = self._envs
        was = Episodes(*(field[envs] for field in row.before)) if row.before else self._episodes
        now = was.after(row, envs)
        placed = list(placed_entries(row, columns, envs))
        saved = [entry for entry in placed if type(entry.key) is Saved]
        shown = self._for_overlays(row, placed)
        if row.kind == "step":
            self._take_step(row, shown, saved, was)
        if self._linger_steps and now.outcome is not was.outcome:
            ended = now.outcome != was.outcome
            self._last_outcome = np.where(ended, now.outcome, self._last_outcome)
            self._last_success = np.where(ended, now.success, self._last_success)
            self._ended_at = np.where(ended, self._steps, self._ended_at)
        self._episodes = now
        if row.kind == "end":
            self._correct_outcomes()
        if row.restarted is not None:
            self._restart(row, row.restarted[envs], shown)
            if self._data:
                self._data.restart(saved, row.restarted[envs])

    def skip(self, stretch: Stretch) -> None:
        """Take in steps that no clip shows. The row after them replaces all but the outcomes."""
        if self._needs.curves or not stretch.is_followed_by_everyone():
            self._episodes = stretch.steps.before
            for row, columns in stretch.unpacked_copies():
                self.take(row, columns)
            return
        if self._linger_steps:
            envs, steps, outcome, success = stretch.last_ends()
            self._last_outcome = _with(self._last_outcome, envs, outcome)
            self._last_success = _with(self._last_success, envs, success)
            self._ended_at = _with(self._ended_at, envs, self._steps + steps + 1)
        self._steps += stretch.count
        self._open.clear()

    def frame(self, captions: Captions | None = None) -> FrameValues:
        """For the pictures that the envs show now. Later rows add their late news to it."""
        number, length, total, *_ = self._episodes
        self._shown |= self._own(captions or {})
        values: FrameValues = {"env": self._labels, "episode": number, "step": length}
        values |= {"return": total} | self._shown | self._outcomes()
        if self._data:
            values |= self._data.shown
        for entry, curve in self._curves.items():
            values |= curve.as_values(entry)
        self._open.append(values)
        return values

    def captioned(self, frame: FrameValues, captions: Captions) -> FrameValues:
        """For the first frame of a clip, whose row had no need of captions."""
        own = self._own(captions)
        self._shown |= own
        self._next_captions |= own
        frame |= own
        return frame

    def clear_outcomes(self) -> None:
        self._last_outcome = np.zeros_like(self._last_outcome)

    def _own(self, captions: Captions) -> FrameValues:
        return {text: each[self._envs] for text, each in captions.items()}

    def _for_overlays(self, row: Row, placed: list[Placed]) -> dict[Entry, Placed]:
        """Return the overlays' entries as floats, with NaN for an env that lacks one."""
        entries = {}
        for entry in placed:
            # At a clip's first row, the policy's values are those of a frame before the clip.
            if not isinstance(entry.key, Entry) or (entry.from_policy and row.index == self._first):
                continue
            array = as_floats(entry.array)
            if entry.present is not None:
                array = where_rows(~entry.present, math.nan, array)
            entries[entry.key] = entry._replace(array=array)
        if row.reward is not None and REWARD in self._needs.entries and row.index >= self._first:
            reward = as_floats(row.reward[self._envs, None, None])
            entries[REWARD] = Placed(REWARD, False, reward, None)
        return entries

    def _take_step(
        self, row: Row, shown: dict[Entry, Placed], saved: list[Placed], was: Episodes
    ) -> None:
        self._steps += 1
        moved = None if row.moved is None else row.moved[self._envs]
        seen_frames = []
        for frame in self._open:
            # An env that was reset since this frame showed the policy another picture.
            saw = frame["episode"] == was.number
            seen_frames.append((frame, saw if moved is None else saw & moved))
        self._open.clear()
        if self._data:
            reward = None if row.reward is None else row.reward[self._envs]
            self._data.step(saved, reward, moved, seen_frames)
        if self._needs.entries:
            with np.errstate(all="ignore"):  # a diverged policy's values still get drawn
                self._show_step(shown, moved, seen_frames, was.length)
        if self._needs.captions:
            self._show_captions(row)

    def _show_step(
        self,
        entries: dict[Entry, Placed],
        moved: Mask | None,
        seen_frames: list[tuple[FrameValues, Mask]],
        steps_before: np.ndarray,
    ) -> None:
        if moved is None:
            moved = np.ones(len(self._labels), bool)
        for key, entry in entries.items():
            self._learn(key, entry.array, steps_before)
            if key in self._curves:
                self._curves[key] = self._curves[key].extended(entry.array, moved, steps_before)
            for frame, saw in seen_frames:
                self._fill(frame, key, entry.array, saw & entry.from_policy)
        self._show_results(entries, moved)

    def _show_results(self, entries: dict[Entry, Placed], envs: Mask) -> None:
        """Give these envs' new pictures their results, and NaN for all other entries."""
        for key in self._needs.entries:
            if key in self._shown:
                entry = entries.get(key)
                new = math.nan if entry is None or entry.from_policy else entry.array
                self._shown[key] = where_rows(envs, new, self._shown[key])

    def _show_captions(self, row: Row) -> None:
        self._next_captions = self._own(row.captions)
        for text in self._needs.captions:
            old = self._shown.pop(text, None)
            if text not in self._next_captions:
                continue
            new = self._next_captions[text]
            if row.withheld is not None and old is not None:  # it repeats the picture too
                new = _captions_where(row.withheld[self._envs], old, new)
            self._shown[text] = new

    def _correct_outcomes(self) -> None:
        """Give the open frames the late news that some episodes have ended."""
        for frame in self._open:
            is_same = frame["episode"] == self._episodes.number  # an env may have reset itself
            for name, news in self._outcomes().items():
                frame[name] = np.where(is_same, news, frame[name]) if type(name) is Saved else news

    def _restart(self, row: Row, mask: Mask, entries: dict[Entry, Placed]) -> None:
        self._episodes = self._episodes.restarted(mask)
        entries.pop(REWARD, None)  # a reset earns none
        if row.kind != "step":  # whose entries have been shown
            for key, entry in entries.items():
                self._learn(key, entry.array, self._episodes.length)
        self._show_results(entries, mask)
        self._curves = {entry: curve.restarted(mask) for entry, curve in self._curves.items()}
        self._shown |= self._next_captions | self._own(row.captions)

    def _learn(self, entry: Entry, new: np.ndarray, steps: np.ndarray) -> None:
        if entry not in self._shown or self._shown[entry].shape != new.shape:
            self._shown[entry] = np.full_like(new, math.nan)
            if entry in self._needs.curves:
                self._curves[entry] = Curve.empty(new, steps * bool(self._first))

    def _fill(self, frame: FrameValues, entry: Entry, new: np.ndarray, saw: np.ndarray) -> None:
        """Give a frame the entry's shape, and its value for the envs whose policy `saw` it."""
        curve = self._curves.get(entry)
        names = [(name, entry) for name in Curve._fields] if curve else []
        if entry not in frame or frame[entry].shape != new.shape:
            frame[entry] = np.full_like(new, math.nan)
            frame |= zip(names, Curve.empty(new, curve.start) if curve else (), strict=True)
        if saw.any():
            for name, column in zip([entry, *names], [new, *(curve or ())], strict=True):
                frame[name] = where_rows(saw, column, frame[name])

    def _outcomes(self) -> FrameValues:
        outcome, success = self._episodes.outcome, self._episodes.success
        values: FrameValues = {}
        if self._data:
            values[Saved("terminated")] = outcome & TERMINATED != 0
            values[Saved("truncated")] = outcome & TRUNCATED != 0
        if self._linger_steps:
            outcome = self._last_outcome * (self._ended_at > self._steps - self._linger_steps)
            success = self._last_success
        return values | {"outcome": outcome} | ({"success": success} if self._has_success else {})


class PastValues(ValueReader):
    """For one clip from the history. The env's thread feeds it, and the preparing thread reads."""

    def __init__(
        self,
        settings: Settings,
        needs: Needs,
        batch: Batch,
        history: History,
        envs: range,
        first: Row,
        linger_steps: int,
    ) -> None:
        super().__init__(settings, needs, batch, envs, linger_steps)
        self.last: tuple[int, int] | None = None  # of one env's clip: its last row, and its outcome
        self._history, self._range, self._first = history, envs, first.index
        self._unread: collections.deque[tuple[Row, Iterator[Any] | None]] = collections.deque()
        self._frames: dict[int, FrameValues] = {}
        self._fed = self._newest_step = -1

    def feed(self) -> int:
        """Take the new rows' entries out of the ring. Returns the newest row's index."""
        if rows := self._history.past.rows_from(self._fed + 1):
            shown = [row for row in rows if row.index >= self._first]
            entries = self._history.entries(shown, self._range)
            self._unread += [(row, entries if row.index >= self._first else None) for row in rows]
            self._fed = rows[-1].index
        return self._fed

    def of_frame(self, row: Row, until: int) -> FrameValues:
        """With the late news of the rows up to the index `until`."""
        unread = self._unread
        while unread and unread[0][0].index <= until and self._newest_step <= row.index:
            new, entries = unread.popleft()
            self.take(new, {} if entries is None else next(entries))
            self._frames[new.index] = self.frame()
            self._newest_step = new.index if new.kind == "step" else self._newest_step
            self._frames = {n: frame for n, frame in self._frames.items() if n >= row.index}
        values = self._frames[row.index]
        if self.last is None:
            return values
        return values | {"outcome": np.array([self.last[1] * (self.last[0] == row.index)])}


def _captions_where(mask: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A caption may be text, a number or a vector, and keeps its type."""
    if first.dtype == second.dtype and first.shape == second.shape:
        return where_rows(mask, first, second)
    first, second = (np.fromiter(x.tolist(), object) for x in (first, second))
    return np.where(mask, first, second)


def _with(column: np.ndarray, envs: np.ndarray, new: np.ndarray) -> np.ndarray:
    column = column.copy()
    column[envs] = new
    return column
