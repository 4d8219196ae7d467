"""The values that a frame's overlays show and its clip saves, worked out from the rows."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.curves import Curve
from torchrec_video.compose.overlays.entries import NO_ENV, Entry, FrameValues, as_floats
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.step import Batch
from torchrec_video.stored.record import TERMINATED, TRUNCATED
from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.frame_data import FrameData, where_rows
from torchrec_video.timeline.history import History, HostEntries
from torchrec_video.timeline.inputs import REWARD
from torchrec_video.timeline.placing import HostColumns, Placed, placed_entries
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Captions, Episodes, Row
from torchrec_video.timeline.settings import Settings

_MAX_OPEN_FRAMES = 64  # only resets with no step between them add more than two
SeenFrame = tuple[FrameValues, Mask]  # a frame, and the envs whose policy saw it
ClipEnd = tuple[int, int]  # the index of a clip's last row, and its episode's outcome


class _Unread(NamedTuple):
    """A row that the preparing thread has yet to take in."""

    row: Row
    entries: Iterator[HostEntries] | None  # its own come next. A row before the clip has none


class ValueReader:
    """Takes in rows, and gives the values of a frame of some envs. It changes no array in place.

    A step's results go on the frame that it produces. What the policy wrote goes on the frame
    before, so a frame's values stay open until the next step. An outcome stays on show for
    `linger_steps`, or if that is 0 until the next episode.
    """

    def __init__(
        self, settings: Settings, needs: Needs, batch: Batch, envs: range, linger_steps: int
    ) -> None:
        self._needs = needs
        self._linger_steps = linger_steps
        self._envs = slice(envs.start, envs.stop)
        self._data = FrameData() if settings.saves_numbers else None
        self._has_success = bool(settings.success)
        self._env_numbers = np.array([NO_ENV] if batch.is_viewport else batch.envs[self._envs])
        self._episodes = Episodes.starting_at([0] * len(envs))
        self._shown: FrameValues = {}  # entries and captions, for each env's current picture
        self._next_captions: FrameValues = {}  # for envs that have reset themselves
        self._curves: dict[Entry, Curve] = {}
        self._open_frames: collections.deque[FrameValues] = collections.deque(
            maxlen=_MAX_OPEN_FRAMES
        )
        self._steps = 0
        self._first_index = 0  # it gets no entries of the rows before this one
        # How each env's newest ended episode went, and on which of the steps it ended.
        self._last_outcome: np.ndarray = np.zeros(len(envs), np.int8)
        self._last_success: np.ndarray = np.zeros(len(envs), bool)
        self._ended_at: np.ndarray = np.zeros(len(envs), int)

    def take(self, row: Row, columns: HostColumns) -> None:
        """Take in a row. `columns` has these envs' part of its entries."""
        envs = self._envs
        was = self._episodes
        if row.before:
            was = Episodes(*(field[envs] for field in row.before))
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
            self._last_outcome = _replaced(self._last_outcome, envs, outcome)
            self._last_success = _replaced(self._last_success, envs, success)
            self._ended_at = _replaced(self._ended_at, envs, self._steps + steps + 1)
        self._steps += stretch.count
        self._open_frames.clear()

    def frame(self, captions: Captions | None = None) -> FrameValues:
        """Return the values of the pictures that the envs show now.

        Later rows add their late news to the same dict.
        """
        self._shown |= self._own_captions(captions or {})
        values: FrameValues = {
            "env": self._env_numbers,
            "episode": self._episodes.number,
            "step": self._episodes.length,
            "return": self._episodes.total,
        }
        values |= self._shown
        values |= self._outcomes()
        if self._data:
            values |= self._data.shown
        for entry, curve in self._curves.items():
            values |= curve.as_values(entry)
        self._open_frames.append(values)
        return values

    def captioned(self, frame: FrameValues, captions: Captions) -> FrameValues:
        """Add captions to a clip's first frame, whose row had no need of them, and return it."""
        own = self._own_captions(captions)
        self._shown |= own
        self._next_captions |= own
        frame |= own
        return frame

    def clear_outcomes(self) -> None:
        """Stop showing the outcomes that linger."""
        self._last_outcome = np.zeros_like(self._last_outcome)

    def _own_captions(self, captions: Captions) -> FrameValues:
        """Return these envs' part of the captions."""
        return {text: each[self._envs] for text, each in captions.items()}

    def _for_overlays(self, row: Row, placed: list[Placed]) -> dict[Entry, Placed]:
        """Return the overlays' entries as floats, with NaN for an env that lacks one."""
        entries = {}
        for entry in placed:
            if not isinstance(entry.key, Entry):
                continue
            # At a clip's first row, the policy's values are those of a frame before the clip.
            if entry.from_policy and row.index == self._first_index:
                continue
            array = as_floats(entry.array)
            if entry.present is not None:
                array = where_rows(~entry.present, math.nan, array)
            entries[entry.key] = entry._replace(array=array)
        has_entries = row.index >= self._first_index
        if row.reward is not None and REWARD in self._needs.entries and has_entries:
            reward = as_floats(row.reward[self._envs, None, None])
            entries[REWARD] = Placed(REWARD, from_policy=False, array=reward, present=None)
        return entries

    def _take_step(
        self, row: Row, shown: dict[Entry, Placed], saved: list[Placed], was: Episodes
    ) -> None:
        """Complete the open frames with the policy's values, and show the step's results."""
        self._steps += 1
        moved = None if row.moved is None else row.moved[self._envs]
        seen_frames = []
        for frame in self._open_frames:
            # An env that was reset since this frame showed the policy another picture.
            saw = frame["episode"] == was.number
            if moved is not None:
                saw = saw & moved
            seen_frames.append((frame, saw))
        self._open_frames.clear()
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
        seen_frames: list[SeenFrame],
        steps_before: np.ndarray,
    ) -> None:
        """Put a step's entries on the curves, the frames that the policy saw, and the new frame."""
        if moved is None:
            moved = np.ones(len(self._env_numbers), bool)
        for key, entry in entries.items():
            self._learn_shape(key, entry.array, steps_before)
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
        """Give the new pictures the step's captions."""
        self._next_captions = self._own_captions(row.captions)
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
        for frame in self._open_frames:
            is_same = frame["episode"] == self._episodes.number  # an env may have reset itself
            for name, news in self._outcomes().items():
                if type(name) is Saved:
                    news = np.where(is_same, news, frame[name])
                frame[name] = news

    def _restart(self, row: Row, mask: Mask, entries: dict[Entry, Placed]) -> None:
        """Begin a new episode for the envs of the mask, and show its first entries."""
        self._episodes = self._episodes.restarted(mask)
        entries.pop(REWARD, None)  # a reset earns none
        if row.kind != "step":  # whose entries have been shown
            for key, entry in entries.items():
                self._learn_shape(key, entry.array, self._episodes.length)
        self._show_results(entries, mask)
        self._curves = {entry: curve.restarted(mask) for entry, curve in self._curves.items()}
        self._shown |= self._next_captions | self._own_captions(row.captions)

    def _learn_shape(self, entry: Entry, new: np.ndarray, steps: np.ndarray) -> None:
        """Start an entry as NaN and its curve as empty, if it is new or has changed its shape."""
        if entry in self._shown and self._shown[entry].shape == new.shape:
            return
        self._shown[entry] = np.full_like(new, math.nan)
        if entry in self._needs.curves:
            # Without the earlier rows' entries, the curve begins here and not with the episode.
            start = steps if self._first_index else np.zeros_like(steps)
            self._curves[entry] = Curve.empty(new, start)

    def _fill(self, frame: FrameValues, entry: Entry, new: np.ndarray, saw: np.ndarray) -> None:
        """Give a frame the entry's shape, and its value for the envs whose policy `saw` it."""
        curve = self._curves.get(entry)
        if entry not in frame or frame[entry].shape != new.shape:
            frame[entry] = np.full_like(new, math.nan)
            if curve:
                frame |= Curve.empty(new, curve.start).as_values(entry)
        if saw.any():
            frame[entry] = where_rows(saw, new, frame[entry])
            if curve:
                for name, column in curve.as_values(entry).items():
                    frame[name] = where_rows(saw, column, frame[name])

    def _outcomes(self) -> FrameValues:
        """Return a frame's values that say how the episodes have ended."""
        outcome = self._episodes.outcome
        success = self._episodes.success
        values: FrameValues = {}
        if self._data:
            values[Saved("terminated")] = outcome & TERMINATED != 0
            values[Saved("truncated")] = outcome & TRUNCATED != 0
        if self._linger_steps:
            lingers = self._ended_at > self._steps - self._linger_steps
            outcome = np.where(lingers, self._last_outcome, 0)
            success = self._last_success & (outcome != 0)
        values["outcome"] = outcome
        if self._has_success:
            values["success"] = success
        return values


class PastValues(ValueReader):
    """Works out the values of one clip from the history.

    The env's thread feeds it, and the preparing thread reads.
    """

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
        self.last: ClipEnd | None = None  # only a clip of one env has it
        self._history = history
        self._range = envs
        self._first_index = first.index
        self._unread: collections.deque[_Unread] = collections.deque()
        self._frames: dict[int, FrameValues] = {}  # by their rows' indices
        self._fed = -1  # the index of the newest row that was fed
        self._newest_step = -1  # the index of the newest step that was taken in

    def feed(self) -> int:
        """Take the new rows' entries out of the ring, and return the newest row's index."""
        if rows := self._history.past.rows_from(self._fed + 1):
            shown = [row for row in rows if row.index >= self._first_index]
            unread = [_Unread(row, None) for row in rows if row.index < self._first_index]
            entries = self._history.entries(shown, self._range)
            self._unread += unread + [_Unread(row, entries) for row in shown]
            self._fed = rows[-1].index
        return self._fed

    def of_frame(self, row: Row, until: int) -> FrameValues:
        """Return the values of this row's frame, with the late news of the rows up to `until`."""
        unread = self._unread
        while unread and unread[0].row.index <= until and self._newest_step <= row.index:
            new, entries = unread.popleft()
            self.take(new, {} if entries is None else next(entries))
            self._frames[new.index] = self.frame()
            if new.kind == "step":
                self._newest_step = new.index
            self._frames = {n: frame for n, frame in self._frames.items() if n >= row.index}
        values = self._frames[row.index]
        if self.last is None:
            return values
        last_index, outcome = self.last
        if row.index != last_index:
            outcome = 0
        return values | {"outcome": np.array([outcome])}


def _captions_where(mask: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the `first` captions for the envs of the mask, and the `second` for the others.

    A caption may be text, a number or a vector, and keeps its type.
    """
    if first.dtype == second.dtype and first.shape == second.shape:
        return where_rows(mask, first, second)
    first, second = (np.fromiter(x.tolist(), object) for x in (first, second))
    return np.where(mask, first, second)


def _replaced(column: np.ndarray, envs: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a copy of the column in which these envs have the `new` values."""
    column = column.copy()
    column[envs] = new
    return column
