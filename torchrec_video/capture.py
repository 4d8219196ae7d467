"""Resets and steps in, frames and cuts out, for one env or one stream of stored data."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from torch import Tensor

from torchrec_video.compose.overlays.outcome import LINGER_SECONDS
from torchrec_video.compose.overlays.text import for_envs
from torchrec_video.compose.overlays.values import FrameValues, OverlayValues
from torchrec_video.composer import Composer
from torchrec_video.event_capture import EventCapture
from torchrec_video.schedule.episodes import Array, EpisodeStats, EpisodeSummary
from torchrec_video.schedule.info import StepInfo
from torchrec_video.schedule.scheduler import (
    ClipScheduler,
    Close,
    Command,
    EnvClipState,
    OpenClip,
    Progress,
    Write,
)
from torchrec_video.settings import Settings
from torchrec_video.step import TRUNCATED, Batch, Pictures, Reset, Step, Values
from torchrec_video.threads.problems import Problems

DEFAULT_FPS = 30


class Capture:
    """Counts episodes, asks the scheduler what to record, and has the composer do it.

    An adapter calls `before_step` and `before_reset` while the env still shows its old pictures,
    and `add` and `reset` with the results.
    """

    def __init__(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        composer: Composer,
        problems: Problems,
    ) -> None:
        settings.check_event_clips(len(batch.envs))
        self._schedule = schedule = settings.schedule
        self._progress = progress
        self._composer = composer
        self._problems = problems
        self._info = settings.info
        self._count = len(batch.envs)
        self._scheduler = ClipScheduler(schedule, batch.envs, progress)
        self.fps = settings.fps or (batch.fps or DEFAULT_FPS) / schedule.skip
        self.episodes: EpisodeStats | None = None  # only if episodes decide cuts or are shown
        self._overlays: OverlayValues | None = None
        if settings.counts_episodes:
            self.episodes = EpisodeStats.starting_at(
                self._saved_episodes(), batch.device, bool(settings.overlays)
            )
        if self.episodes and settings.overlays:
            linger = math.ceil(LINGER_SECONDS * self.fps) * schedule.skip
            self._overlays = OverlayValues(
                composer.needs,
                self.episodes,
                None if schedule.per_episode else linger,
                functools.partial(for_envs, batch.envs, math.prod(batch.size)),
                problems,
            )
        composer.follow(batch, self.fps, self._overlays)
        parts = settings, batch, progress, composer, problems
        self._events = EventCapture(*parts) if settings.events else None
        self._pictures: Pictures | None = None  # the newest, from a step or a reset
        self._reset_frame_for: list[EnvClipState] = []
        # The newest step's frame, which `skip` may have left out and an early end may still need.
        self._step_frame: tuple[Pictures, FrameValues] | None = None
        self._has_unread_ends = False
        self._run(self._scheduler.end(self._read_episodes()))

    @property
    def is_recording(self) -> bool:
        return self._scheduler.is_recording

    def before_step(self, is_partial: bool, may_withhold: bool) -> None:
        """Hold what a frame could still need. In either case, a row may keep its picture."""
        self._reset_frame_for = wanting = self._scheduler.wanting_reset_frame()
        if self._pictures is None:
            return
        if wanting:
            self._pictures.hold(self._rows(wanting))
        elif (is_partial and self._events) or ((is_partial or may_withhold) and self.is_recording):
            self._pictures.hold(())

    def add(self, step: Step) -> None:
        moved = step.moved
        if step.first is not None:
            moved = ~step.first if moved is None else moved & ~step.first
        self.add_reset_frame(moved)
        before, values = self.episodes, None
        if before:
            rows = before.running(moved)
            if self._overlays:
                self._overlays.read(step, rows, before)
        self._composer.unsent.send_all()
        self._pictures = step.pictures
        info = StepInfo(self._info, step.values) if self._info else None
        if before:
            self.episodes = before.stepped(rows, step.reward, step.outcome)
            if self._overlays:
                self._overlays.step(rows)
                self._overlays.note_ends(before, self.episodes)
            if step.first is not None:
                self._restart_counts(step.first, step.values)
            if self._events:
                values = self._frame_values()
                self._events.step(step, rows, self.episodes, values, info, self.is_recording)
        episodes = self._read_episodes()
        commands = self._scheduler.step(episodes, step.hides_ends, info)
        if info and self.is_recording:
            info.hold()
        is_needed = commands or self._skipped_newest()
        self._step_frame = (step.pictures, values or self._frame_values()) if is_needed else None
        self._run(commands, self._step_frame)
        if step.first is not None and self._schedule.follows_episodes:
            self._run(self._scheduler.restart(episodes, pictured=True, adds_frame=False))

    def end(self, outcome: Array) -> None:
        """End episodes between steps, as a reset or a time limit outside the recorder does."""
        if before := self.episodes:
            self.episodes, self._has_unread_ends = before.ended(outcome), True
            if self._overlays:
                self._overlays.note_ends(before, self.episodes)
                if self._step_frame:
                    self._step_frame[1].update(self._overlays.outcomes(self.episodes))
            if self._events:
                outcomes = self._overlays.outcomes(self.episodes) if self._overlays else {}
                self._events.end(self.episodes, outcomes)

    def close_ended(self, can_render: bool = True) -> None:
        """Close the clips of the episodes that `end` has ended. This reads from the device."""
        if not self._has_unread_ends:
            return
        episodes = self._read_episodes()
        if not can_render and self._may_need_render():
            for state, episode in zip(self._scheduler.states, episodes, strict=True):
                state.skipped_newest &= not episode.outcome
        self._run(self._scheduler.end(episodes), self._step_frame)

    def render_late_ends(self) -> None:
        """The env may be closed before it is heard from again, so render what an end needs."""
        if self._may_need_render():
            self.close_ended()

    def flush(self) -> None:
        if self._events:
            self._events.flush()
        if not self._may_need_render():  # which only a step or a reset may do
            self.close_ended()
        self._composer.unsent.send_endings()

    def before_reset(self, mask: Tensor | None, can_render: bool = True) -> None:
        if self.episodes is None:
            return
        self.end(self.episodes.rows(mask) * TRUNCATED)
        self.close_ended(can_render)
        if can_render and self._step_frame and self._skipped_newest() and mask is not None:
            # Other envs can still end on the last step, and a grid then shows these too.
            shown = () if self._schedule.per_episode else mask.nonzero().flatten().tolist()
            self._step_frame[0].hold(shown)

    def reset(self, reset: Reset) -> None:
        self._pictures = reset.pictures or self._pictures
        if reset.mask is None:  # the policy will not see the last pictures
            self._composer.unsent.send_endings()
        self._restart_counts(reset.mask, reset.values)
        if self._events and self.episodes:
            self._events.reset(reset, self.episodes, self._frame_values())
        if reset.automatic:  # the scheduler has read these ends already, which saves a device read
            is_due = any(state.episode.outcome for state in self._scheduler.states)
        else:
            is_due = reset.mask is None or self._schedule.follows_episodes
        if is_due:
            pictured, adds_frame = reset.pictures is not None, reset.mask is None
            self._run(self._scheduler.restart(self._read_episodes(), pictured, adds_frame))
            if reset.pictures and self._scheduler.wanting_reset_frame():
                reset.pictures.hold(())

    def cut(self) -> None:
        """End every open clip. This may run on another thread, or after the env has closed."""
        self.close_ended(can_render=False)
        self._run(self._scheduler.cut())
        if self._events:
            self._events.cut()

    def close(self, has_crashed: bool) -> None:
        if self._events:
            self._events.close(has_crashed)
            self._composer.unsent.send_all()

    def resume(self) -> None:
        """Take the episodes' numbers from a checkpoint that was just loaded."""
        if self.episodes:
            self.episodes = self.episodes.resumed(self._saved_episodes())
            self._run(self._scheduler.resume(self._read_episodes()))

    def add_reset_frame(self, moved: Tensor | None) -> None:
        states, self._reset_frame_for = self._reset_frame_for, []
        if not (states and self._pictures and self._progress.enabled):
            return
        if self._schedule.per_episode and moved is not None:
            took_step = moved.tolist()
            states = [state for state in states if took_step[state.row]]
        commands = self._scheduler.reset_frame(states)
        if self._overlays and any(
            isinstance(c, Write) and c.clips[0].frames == 1 for c in commands
        ):
            self._overlays.clear_outcomes()  # they belong to the clip before
        self._run(commands, (self._pictures, self._frame_values()))

    def _restart_counts(self, mask: Tensor | None, values: Values | None) -> None:
        if self.episodes:
            rows = self.episodes.rows(mask)
            self.episodes = self.episodes.restarted(rows)
            if self._overlays:
                self._overlays.restart(rows, values)

    def _run(
        self, commands: list[Command], frame: tuple[Pictures, FrameValues] | None = None
    ) -> None:
        ending = [command.clip for command in commands if isinstance(command, Close)]
        for command in commands:
            if isinstance(command, Close):
                self._composer.close(command.clip, ending)
            elif isinstance(command, Exception):
                self._problems.add(command)
            elif frame is not None:
                try:
                    views = frame[0].fetch(self._rows(command.clips))
                    self._composer.write(command.clips, frame[0].sources, views, frame[1].copy)
                except Exception as error:  # raised once the rest of the step is recorded
                    self._problems.add(error)

    def _read_episodes(self) -> list[EpisodeSummary]:
        self._has_unread_ends = False
        if self.episodes and self._schedule.follows_episodes:
            return self.episodes.summaries(len(self._scheduler.states))
        return [EpisodeSummary()]

    def _frame_values(self) -> FrameValues:
        return self._overlays.for_frame(self.episodes) if self._overlays and self.episodes else {}

    def _may_need_render(self) -> bool:
        return bool(self._step_frame and self._step_frame[0].is_rendered and self._skipped_newest())

    def _skipped_newest(self) -> bool:
        states = self._scheduler.states
        return self._schedule.ends_with_episode and any(state.skipped_newest for state in states)

    def _rows(self, owners: Sequence[EnvClipState | OpenClip]) -> list[int] | None:
        return [owner.row for owner in owners] if self._schedule.per_episode else None

    def _saved_episodes(self) -> list[int]:
        """Envs that the checkpoint did not have go on from the first one's number."""
        saved = self._progress.episodes or [0]
        return (saved + saved[:1] * self._count)[: self._count]
