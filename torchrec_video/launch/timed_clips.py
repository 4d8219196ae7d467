"""Giving a recorder an env's calls only for one clip at a time, as often as the clock allows."""

from __future__ import annotations

import time
from collections.abc import Callable

from torchrec_video.launch.guard import Guard
from torchrec_video.launch.role import Role

_FIRST_CLIPS = 2  # so many grids are made whatever they cost, and so many evaluations need no gap
_FREE_SECONDS_OF_EVALUATIONS = 1.5
_SHARE_OF_THE_JOB = 0.025  # on the env's thread. With no core to spare, encoding doubles it
_PATIENCE_SECONDS = 120.0  # for an episode to begin, and for it to end

_seconds_by_kind: dict[bool, float] = {}  # by `is_for_evaluations`
_began = time.monotonic()  # this file is imported at the process's first step


class OneClip:
    """A trigger that says yes once each time that a clip is wanted.

    Attributes:
        refused: The number of an episode that is under way already.
    """

    def __init__(self) -> None:
        self.is_wanted = False
        self.refused: int | None = None

    def __call__(self, number: int) -> bool:
        is_chosen = self.is_wanted and number != self.refused
        if is_chosen:
            self.is_wanted = False
        return is_chosen


class TimedClips:
    """Wakes a recorder when a clip is due, and puts it to sleep once that has ended.

    Asleep, it costs a step nothing but a look at the clock.
    """

    def __init__(
        self, guard: Guard, trigger: OneClip, gap: Callable[[], float], is_for_evaluations: bool
    ) -> None:
        """Time the recorder that has this `trigger`. `gap` gives the seconds to its next clip."""
        self.guard, self.is_for_evaluations = guard, is_for_evaluations
        guard.is_awake = False
        self._recording = guard.recorder._recording
        self._trigger, self._gap = trigger, gap
        self._clips, self._due = 0, 0.0
        self._evaluations = 0  # that it has seen begin
        self._gives_up_at = 0.0
        self._steps_since_yes = 0

    def before_step(self, role: Role) -> bool:
        """Say whether the recorder must now be woken, or woken anew."""
        is_new_evaluation = self.is_for_evaluations and role.evaluations != self._evaluations
        self._evaluations = role.evaluations
        is_its_turn = role.is_evaluating == self.is_for_evaluations
        if self.guard.is_awake:
            has_begun_evaluation = self.is_for_evaluations and not self._trigger.is_wanted
            if is_new_evaluation or not (is_its_turn or has_begun_evaluation):
                self.sleep()
            else:
                return self._go_on()
        if not is_its_turn or self.guard.has_failed:
            return False
        if is_new_evaluation == self.is_for_evaluations and self._is_due():
            self._clips, self._due = self._clips + 1, time.monotonic() + self._gap()
            self._trigger.is_wanted = True
            return True
        self._recording.look_for_request()
        return not self._recording.progress.start.served

    def wake(self, steps: int, episode: int, is_late: bool) -> None:
        """Let the recorder follow the env from here, where its first env is in this `episode`."""
        is_patient = self._recording.settings.schedule.per_episode and not self.guard.is_awake
        self._trigger.refused = episode if is_late and is_patient else None
        self._recording.join_at(steps, episode, is_late)
        self._gives_up_at = time.monotonic() + max(_PATIENCE_SECONDS, self._gap())
        self._steps_since_yes = 0
        self.guard.is_awake = True

    def sleep(self) -> None:
        """End any clip, and take no more calls."""
        if self.guard.is_awake:
            self.guard.call(self._recording.leave)
            self.guard.is_awake = self._trigger.is_wanted = False
            self._recording.progress.start.served = True
            kind = self.is_for_evaluations
            _seconds_by_kind[kind] = _seconds_by_kind.get(kind, 0) + self.guard.take_seconds()

    def _go_on(self) -> bool:
        """Sleep if the clip is over. Say whether to begin one within an episode that never ends."""
        has_waited = time.monotonic() > self._gives_up_at
        if self._trigger.is_wanted:
            if has_waited:
                self.guard.call(self._recording.leave)
            return has_waited
        self._steps_since_yes += 1  # an episode's clip opens on the step after its trigger
        is_busy = self._recording.has_open_clips or not self._recording.progress.start.served
        has_all_frames = self._steps_since_yes > self._recording.settings.schedule.most_frames
        if (self._steps_since_yes > 1 and not is_busy) or (has_waited and has_all_frames):
            self.sleep()
        return False

    def _is_due(self) -> bool:
        now, spent = time.monotonic(), _seconds_by_kind.get(self.is_for_evaluations, 0)
        if self.is_for_evaluations and spent < _FREE_SECONDS_OF_EVALUATIONS:
            return self._clips < _FIRST_CLIPS or now >= self._due
        if now < self._due:
            return False
        # Each kind has its own part, or the grid would leave none to the evaluations.
        allowed = _SHARE_OF_THE_JOB * (now - _began)
        has_time = sum(_seconds_by_kind.values()) < allowed
        has_time &= spent * len(_seconds_by_kind) < allowed
        return has_time or (self._clips < _FIRST_CLIPS and not self.is_for_evaluations)
