"""Which remembered frames belong to which clip. It runs on the host, maybe some steps late."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.values import FrameValues
from torchrec_video.schedule.episodes import EpisodeSummary
from torchrec_video.schedule.events import Event
from torchrec_video.schedule.info import StepInfo
from torchrec_video.schedule.scheduler import Close, OpenClip, Progress, StartRequest
from torchrec_video.schedule.triggers import Schedule
from torchrec_video.step import TRUNCATED

MAX_GRID_ENVS = 64
NUMBER, LENGTH, TOTAL, OUTCOME = range(4)  # the rows of a table of episodes
RESET_PICTURE = -1  # in place of a serial number: the env's newest masked reset


@dataclass(eq=False)
class Moment:
    """One step or reset that the history remembers. The arrays have a column for each env."""

    serial: int  # counts the pictures that were stored for all envs
    step: int | None  # `None` for a reset
    is_in_grid: bool
    rows: np.ndarray  # the envs that it is a frame of
    pictures: np.ndarray  # the serial number of each env's picture
    episodes: np.ndarray  # the fields of `EpisodeSummary`
    values: FrameValues
    info: StepInfo | None = None

    def episode(self, row: int) -> EpisodeSummary:
        return EpisodeSummary.from_floats(self.episodes[:, row].tolist())


class WriteMoment(NamedTuple):
    """Add a remembered frame to an env's clip, or to the grid."""

    clip: OpenClip
    moment: Moment


@dataclass(eq=False)
class _Following:
    """An open clip. Its newest frame is written late, because it may yet prove the last."""

    clip: OpenClip
    newest: Moment
    steps_left: float
    ends_with_episode: bool
    seen: int = 0  # frames since the event, for `skip`


class EventScheduler:
    """The same steps give the same commands, however late each is told."""

    def __init__(
        self, events: Sequence[Event], schedule: Schedule, envs: Sequence[int], progress: Progress
    ) -> None:
        self.commands: list[WriteMoment | Close] = []
        self.opened: list[OpenClip] = []
        self.before = max(event.before for event in events)
        self._events = events
        self._schedule = schedule
        self._envs = envs
        self._progress = progress
        self._moments: collections.deque[Moment] = collections.deque()
        self._was_true = np.zeros((len(events), len(envs)), bool)
        self._saved_at: list[collections.deque[int]] = [collections.deque() for _ in events]
        self._open: dict[tuple[int, int] | None, _Following] = {}  # by event and row, or the grid

    def add(
        self, moment: Moment, conditions: dict[int, np.ndarray], start: StartRequest | None
    ) -> None:
        """`conditions` says, by event, for which envs its `when` is true on this step."""
        moments = self._moments
        if moment.step is None and moment.is_in_grid and moments and moments[-1].step is None:
            moments[-1].is_in_grid = False  # resets with no step between them are one
        while moments and moments[0].serial < moment.serial - self.before:
            moments.popleft()
        moments.append(moment)
        for key, following in list(self._open.items()):
            if moment.is_in_grid if key is None else moment.rows[key[1]]:
                self._advance(key, following, moment)
        if moment.step is None:
            return
        for index, now in conditions.items():
            self._fire(index, now, moment)
        if start is not None:
            if None in self._open:
                self._open[None].clip.complete = False
            self._close(None)
            clip = OpenClip(0, None, moment.step, start.suffix, None, is_requested=True)
            length = start.length or self._schedule.video_length
            clip.episode = None if length else moment.episode(0)
            steps = ((length or start.limit) - 1) * self._schedule.skip
            self._begin(None, clip, self._grid_moments(self.before + 1), steps, not length)
        self._close_finished()

    def end(self, episodes: np.ndarray, outcomes: FrameValues) -> None:
        """Some episodes have ended since their last step."""
        for key, following in self._open.items():
            newest, row = following.newest, following.clip.row
            if newest.episodes[NUMBER, row] == episodes[NUMBER, row]:
                newest.episodes[OUTCOME, row] = episodes[OUTCOME, row]
            newest.values |= outcomes if key is None else {}
        self._close_finished()

    def cut(self) -> None:
        for key, following in list(self._open.items()):
            following.clip.complete = False
            self._close(key)

    def forget(self) -> None:
        """After a pause the remembered frames no longer lead up to the next one."""
        self.cut()
        self._moments.clear()

    def crash(self) -> None:
        """Save what the history holds as a grid."""
        self._close(None)
        if moments := self._grid_moments(self.before + 1):
            clip = OpenClip(0, None, moments[-1].step or 0, None, None, event="crash")
            self._begin(None, clip, moments, 0, False)
            self._close(None)

    def _fire(self, index: int, now: np.ndarray, moment: Moment) -> None:
        event, was, saved_at = self._events[index], self._was_true[index], self._saved_at[index]
        if not (np.count_nonzero(now) or np.count_nonzero(was)):
            return
        stepped = moment.rows & (moment.episodes[LENGTH] > 0)
        was &= moment.episodes[LENGTH] != 1  # a new episode's failure is a new event
        rising = np.flatnonzero(now & ~was & stepped)
        np.copyto(was, now, where=stepped)
        assert moment.step is not None
        while saved_at and saved_at[0] <= moment.step - max(1, event.before + event.after):
            saved_at.popleft()
        rows = [row for row in rising.tolist() if (index, row) not in self._open]
        room = event.limit - len(saved_at)
        self._progress.events += len(rows[:room])
        self._progress.events_missed += len(rows[room:])
        for row in rows[:room]:
            saved_at.append(moment.step)
            clip = OpenClip(row, self._envs[row], moment.step, None, moment.episode(row))
            clip.event = event.name
            self._begin(
                (index, row), clip, self._env_moments(row, event.before + 1), event.after, True
            )

    def _env_moments(self, row: int, count: int) -> list[Moment]:
        """The newest of one env's episode, oldest first."""
        found, number = [], self._moments[-1].episodes[NUMBER, row]
        for moment in reversed(self._moments):
            if moment.rows[row]:
                if moment.episodes[NUMBER, row] != number:
                    break
                found.append(moment)
                if len(found) == count or not moment.episodes[LENGTH, row]:
                    break
        return found[::-1]

    def _grid_moments(self, count: int) -> list[Moment]:
        moments = [moment for moment in self._moments if moment.is_in_grid]
        return (moments[:-1] if moments and moments[-1].step is None else moments)[-count:]

    def _begin(
        self,
        key: tuple[int, int] | None,
        clip: OpenClip,
        moments: list[Moment],
        steps: float,
        ends_with_episode: bool,
    ) -> None:
        *earlier, newest = moments[:: -self._schedule.skip][::-1]  # so the event's frame is kept
        clip.event_frame = len(earlier) if clip.event else None
        self.commands += [WriteMoment(clip, moment) for moment in earlier]
        self.opened.append(clip)
        self._open[key] = _Following(clip, newest, steps, ends_with_episode)

    def _advance(self, key: tuple[int, int] | None, following: _Following, moment: Moment) -> None:
        row, newest = following.clip.row, following.newest
        if (
            following.ends_with_episode
            and moment.episodes[NUMBER, row] != newest.episodes[NUMBER, row]
        ):
            newest.episodes[OUTCOME, row] = TRUNCATED  # it was reset with no flag
            self._close(key)
            return
        if newest.step is not None or newest.is_in_grid:  # else a repeated reset replaces it
            if following.seen % self._schedule.skip == 0:
                self.commands.append(WriteMoment(following.clip, newest))
            following.seen += 1
            following.steps_left -= 1
        following.newest = moment

    def _close_finished(self) -> None:
        for key, following in list(self._open.items()):
            if following.steps_left <= 0 or self._has_ended(following):
                self._close(key)

    def _has_ended(self, following: _Following) -> bool:
        return (
            following.ends_with_episode
            and following.newest.episodes[OUTCOME, following.clip.row] != 0
        )

    def _close(self, key: tuple[int, int] | None) -> None:
        if (following := self._open.pop(key, None)) is None:
            return
        clip, newest = following.clip, following.newest
        is_kept = following.seen % self._schedule.skip == 0 or self._has_ended(following)
        if is_kept and (newest.step is not None or following.steps_left <= 0):
            self.commands.append(WriteMoment(clip, newest))
        clip.episode, clip.info = clip.episode and newest.episode(clip.row), newest.info
        self.commands.append(Close(clip))
