"""Which frames belong to which clip. Plain Python: no tensors and no I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchrec_video.capture.ledger import Standing
from torchrec_video.capture.triggers import Schedule, Trigger
from torchrec_video.compose.overlays.readings import TERMINATED, TRUNCATED


@dataclass
class Progress:
    """What outlasts an env: the counters that a checkpoint holds, and the user's switches."""

    steps: int = 0
    episodes: list[int] = field(default_factory=list)
    enabled: bool = True
    start_requests: int = 0
    start_suffix: str | None = None
    starts_served: int = 0


@dataclass(eq=False)
class Take:
    """An open clip. With `per_camera` it becomes a file for each camera."""

    row: int
    env: int | None
    episode: int | None
    step: int
    suffix: str | None
    frames: int = 0
    complete: bool = True
    standing: Standing = field(default_factory=Standing)

    def fields(self) -> dict[str, Any]:
        """Its part of a `Clip`."""
        fields = {"step": self.step, "env": self.env, "complete": self.complete}
        if self.episode is None:
            return fields
        return fields | {
            "episode": self.episode,
            "episode_return": self.standing.total,
            "episode_length": self.standing.length,
            "terminated": bool(self.standing.outcome & TERMINATED),
            "truncated": bool(self.standing.outcome & TRUNCATED),
        }


@dataclass(eq=False)
class Lane:
    """A line of clips: one for a grid, which follows its first env, or one for each env."""

    row: int
    env: int | None
    episode: int
    starts_served: int
    take: Take | None = None
    armed: bool | None = None  # what the episode trigger said, or None if it has not been asked
    played: bool = False  # the episode has had a step
    over: bool = False
    has_reset_picture: bool = False
    reset_adds_frame: bool = False
    seen: int = 0  # frames that went by since the clip opened, skipped ones too
    owes_frame: bool = False  # the newest frame was skipped, and is needed if it proves the last


class Director:
    def __init__(
        self,
        schedule: Schedule,
        envs: Sequence[int],
        episodes: Sequence[int],
        progress: Progress,
        end: Callable[[Take], None],
        report: Callable[[BaseException], None],
    ) -> None:
        self._schedule = schedule
        self._progress = progress
        self._end = end
        self._report = report
        served = progress.starts_served
        if schedule.per_episode:
            self.lanes = [Lane(row, env, episodes[row], served) for row, env in enumerate(envs)]
        else:
            self.lanes = [Lane(0, None, episodes[0], served)]

    @property
    def rolling(self) -> bool:
        has_take = self._schedule.continuous or any(lane.take for lane in self.lanes)
        return self._progress.enabled and has_take

    def restart(self, lanes: Iterable[Lane], pictured: bool, adds_frame: bool) -> None:
        """Their envs were reset. Resets with no step between them are one."""
        for lane in lanes:
            if lane.played:
                lane.episode, lane.played, lane.armed = lane.episode + 1, False, None
            if lane.over and self._schedule.ends_with_episode:
                self._close(lane)
            if lane.armed is None:
                lane.armed = self._ask(self._schedule.episode_trigger, lane.episode)
            lane.over = False
            lane.has_reset_picture = pictured
            lane.reset_adds_frame |= adds_frame

    def resume(self, episodes: Sequence[int]) -> None:
        """Give the next episode of each lane the number from a checkpoint."""
        for lane in self.lanes:
            lane.episode = episodes[lane.row] - lane.played
            if not lane.played and lane.armed is not None:
                lane.armed = self._ask(self._schedule.episode_trigger, lane.episode)

    def wanting_reset_frame(self) -> list[Lane]:
        """The lanes whose reset picture becomes a frame if a step follows."""
        schedule = self._schedule
        return [
            lane
            for lane in self.lanes
            if lane.has_reset_picture
            and self._progress.enabled
            and (
                lane.armed
                or self._is_started(lane)
                or (schedule.continuous and schedule.per_episode)
                or (lane.reset_adds_frame and (schedule.continuous or lane.take))
            )
        ]

    def reset_frame(self, moved: Sequence[bool]) -> list[Lane]:
        """A step follows the reset. Returns the lanes that keep the reset's frame."""
        wanting = [lane for lane in self.wanting_reset_frame() if self._runs(lane, moved)]
        return [lane for lane in wanting if self._offer(lane, False)]

    def step_frame(self, moved: Sequence[bool], unseen: Sequence[bool] | None) -> list[Lane]:
        """Returns the lanes that keep the step's frame. No clip opens on an `unseen` picture."""
        enabled = self._progress.enabled
        triggered = enabled and self._ask(self._schedule.step_trigger, self._progress.steps)
        keeping = []
        for lane in self.lanes:
            if not self._runs(lane, moved):
                continue
            lane.played |= moved[lane.row]
            lane.has_reset_picture = lane.reset_adds_frame = False
            if not enabled:
                lane.armed = lane.owes_frame = False
                if lane.take and self._schedule.ends_with_episode:
                    lane.take.complete = False
            elif self._offer(lane, triggered and not (unseen and unseen[lane.row])):
                keeping.append(lane)
        return keeping

    def roll(self, lanes: Sequence[Lane]) -> list[Take]:
        """Count a frame that is being recorded, and return the clips that it goes to."""
        takes = []
        for lane in lanes:
            take = lane.take or self._open(lane, None)
            take.frames += 1
            lane.owes_frame = False
            takes.append(take)
        return takes

    def note(self, standings: Sequence[Standing]) -> list[Lane]:
        """Learn how the episodes stand. Returns the lanes whose episode has just ended."""
        for lane in self.lanes:
            if lane.take and lane.take.episode == lane.episode:
                lane.take.standing = standings[lane.row]
        return [lane for lane in self.lanes if standings[lane.row].outcome and not lane.over]

    def end_episodes(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            lane.over = True
            if self._schedule.ends_with_episode:
                self._close(lane)

    def end_full_clips(self) -> None:
        for lane in self.lanes:
            if lane.take and lane.take.frames == self._schedule.video_length:
                seen = lane.seen
                self._close(lane)
                if self._schedule.continuous:  # the pieces of a recording keep one rhythm
                    lane.seen = seen

    def rename(self, suffix: str | None, step: int | None) -> None:
        """Give the open clips what was passed to `dump`."""
        for take in filter(None, (lane.take for lane in self.lanes)):
            take.suffix = take.suffix if suffix is None else suffix
            take.step = take.step if step is None else step

    def cut(self) -> None:
        """End every open clip, for `dump` or `close`."""
        for lane in self.lanes:
            if take := lane.take:
                take.complete &= self._schedule.continuous and not self._schedule.per_episode
            self._close(lane)

    def _runs(self, lane: Lane, moved: Sequence[bool]) -> bool:
        return not self._schedule.per_episode or (moved[lane.row] and not lane.over)

    def _is_started(self, lane: Lane) -> bool:
        return lane.starts_served < self._progress.start_requests

    def _offer(self, lane: Lane, triggered: bool) -> bool:
        """A frame goes by. It may open a clip. Returns whether `skip` keeps it."""
        started = self._is_started(lane)
        if triggered or started or lane.armed:
            self._close(lane)
            self._open(lane, self._progress.start_suffix if started else None)
            lane.armed = False
            lane.starts_served = self._progress.starts_served = self._progress.start_requests
        elif lane.take is None and not self._schedule.continuous:
            return False
        lane.seen += 1
        lane.owes_frame = True
        return (lane.seen - 1) % self._schedule.skip == 0

    def _open(self, lane: Lane, suffix: str | None) -> Take:
        episode = lane.episode if self._schedule.follows_episodes else None
        lane.take = Take(lane.row, lane.env, episode, self._progress.steps, suffix)
        return lane.take

    def _close(self, lane: Lane) -> None:
        take, lane.take, lane.seen, lane.owes_frame = lane.take, None, 0, False
        if take is not None:
            self._end(take)

    def _ask(self, trigger: Trigger | None, number: int) -> bool:
        try:
            return trigger is not None and bool(trigger(number))
        except Exception as error:  # raised once the step is safely recorded
            self._report(error)
            return False
