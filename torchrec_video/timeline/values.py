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
)
from torchrec_video.compose.overlays.outcome import TERMINATED, TRUNCATED
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.step import Batch
from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.data import DataReader
from torchrec_video.timeline.history import History
from torchrec_video.timeline.inputs import REWARD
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
        self._data = DataReader(self._envs) if settings.saves_numbers else None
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

    def take(self, row: Row, columns: dict[Any, np.ndarray]) -> None:
        """`columns` has these envs' part of the row's entries."""
        envs = self._envs
        was = Episodes(*(field[envs] for field in row.before)) if row.before else self._episodes
        now = was.after(row, envs)
        entries = {x: _as_floats(columns[x]) for x in self._needs.entries if x in columns}
        if row.reward is not None and REWARD in self._needs.entries and row.index >= self._first:
            entries[REWARD] = _as_floats(row.reward[envs, None, None])
        if row.kind == "step":
            self._steps += 1
            if self._data:
                self._data.step(row, columns, self._open, was.number)
            with np.errstate(all="ignore"):  # a diverged policy's values still get drawn
                self._step(row, entries, was)
        if self._linger_steps and now.outcome is not was.outcome:
            ended = now.outcome != was.outcome
            self._last_outcome = np.where(ended, now.outcome, self._last_outcome)
            self._last_success = np.where(ended, now.success, self._last_success)
            self._ended_at = np.where(ended, self._steps, self._ended_at)
        self._episodes = now
        for frame in self._open if row.kind == "end" else ():
            is_same = frame["episode"] == now.number  # an env may have reset itself since
            for name, news in self._outcomes().items():
                frame[name] = np.where(is_same, news, frame[name]) if type(name) is Saved else news
        if row.restarted is not None:
            self._restart(row, row.restarted[envs], entries)
            if self._data:
                self._data.restart(row, row.restarted[envs], columns)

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
            values |= self._data.shown | {Saved("episode_step"): length, Saved("return"): total}
        for entry, curve in self._curves.items():
            values |= {
                (name, entry): field for name, field in zip(Curve._fields, curve, strict=True)
            }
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

    def _step(self, row: Row, entries: dict[Entry, np.ndarray], was: Episodes) -> None:
        moved = np.ones(len(self._labels), bool) if row.moved is None else row.moved[self._envs]
        for entry, new in entries.items():
            self._learn(entry, new, was.length)
            if entry in self._curves:
                self._curves[entry] = self._curves[entry].extended(new, moved, was.length)
            for frame in self._open:
                # An env that was reset since this frame showed the policy another picture.
                saw = moved & (frame["episode"] == was.number) & row.entries.get(entry, False)
                self._fill(frame, entry, new, saw)
        self._open.clear()
        for entry in self._shown.keys() & self._needs.entries:
            is_result = entry in entries and not row.entries.get(entry)
            self._shown[entry] = _where(
                moved, entries[entry] if is_result else math.nan, self._shown[entry]
            )
        self._next_captions = self._own(row.captions)
        for text in self._needs.captions:
            old = self._shown.pop(text, None)
            if text in self._next_captions:
                new = self._shown[text] = self._next_captions[text]
                if row.withheld is not None and old is not None:  # it repeats the picture too
                    self._shown[text] = _captions_where(row.withheld[self._envs], old, new)

    def _restart(self, row: Row, mask: np.ndarray, entries: dict[Entry, np.ndarray]) -> None:
        self._episodes = self._episodes.restarted(mask)
        for entry in self._needs.entries:
            is_result = entry in entries and not row.entries.get(entry)
            if is_result:
                self._learn(entry, entries[entry], self._episodes.length)
            if entry in self._shown:
                new = entries[entry] if is_result else math.nan
                self._shown[entry] = _where(mask, new, self._shown[entry])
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
                frame[name] = _where(saw, column, frame[name])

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


def _as_floats(values: np.ndarray) -> np.ndarray:
    """Only floats can be NaN where an entry is absent."""
    is_wide = values.dtype in (np.float64, np.int64, np.int32)
    return values.astype(np.float64 if is_wide else np.float32, copy=False)


def _where(mask: np.ndarray, new: np.ndarray | float, old: np.ndarray) -> np.ndarray:
    return np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)


def _captions_where(mask: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A caption may be text, a number or a vector, and keeps its type."""
    if first.dtype == second.dtype and first.shape == second.shape:
        return _where(mask, first, second)
    first, second = (np.fromiter(x.tolist(), object) for x in (first, second))
    return np.where(mask, first, second)


def _with(column: np.ndarray, envs: np.ndarray, new: np.ndarray) -> np.ndarray:
    column = column.copy()
    column[envs] = new
    return column
