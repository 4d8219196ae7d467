"""Holding the env back while a queue is full, and telling the user why."""

from __future__ import annotations

import time

from torchrec_video.deliver.delivery import LOGGER_BYTES, LOGGER_CLIPS, Delivery
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.threads.problems import Problems

_WAITING_SHARE = 0.2
_WAITING_SECONDS = 1.0  # a shorter wait says nothing about the run


class Backpressure:
    """Makes the env's thread wait between its turns, and adds up how long it has waited."""

    def __init__(self, preparer: Preparer, delivery: Delivery, problems: Problems) -> None:
        self._frames = preparer.frame_backlog
        self._clips = preparer.clip_backlog
        self._loggers = {logger: backlog for logger, (_, backlog) in delivery.loggers.items()}
        self._problems = problems
        self._began: float | None = None
        self._waited_for_frames = 0.0
        self._waited_for_clips = 0.0
        self._waited_for_loggers = 0.0
        self._has_warned = False

    @property
    def seconds_waited(self) -> float:
        return self._waited_for_frames + self._waited_for_clips + self._waited_for_loggers

    def start_clock(self) -> None:
        """Start the run's clock, unless it runs already."""
        if self._began is None:
            self._began = time.monotonic()

    def wait_for_encoders(self, is_live: bool, is_counted: bool = True) -> None:
        """Wait until the backlogs of frames and of clips have room.

        Args:
            is_live: Whether to warn of long waits. Stored data always outruns the encoders, so
                only a live env is warned about them.
            is_counted: Whether the wait adds to `seconds_waited`.
        """
        if not (self._frames.is_full or self._clips.is_full):
            return
        for_frames = self._frames.wait()
        for_clips = self._clips.wait()
        if not is_counted:
            return
        self._waited_for_frames += for_frames
        self._waited_for_clips += for_clips
        run_seconds = time.monotonic() - (self._began or 0.0)
        allowed = max(_WAITING_SECONDS, _WAITING_SHARE * run_seconds)
        waited = self._waited_for_frames + self._waited_for_clips
        if is_live and not self._has_warned and waited > allowed:
            self._has_warned = True
            self._problems.warn_once(self._advice())

    def wait_for_loggers(self) -> None:
        """Wait for each logger that has fallen too far behind, and warn of it."""
        for logger, backlog in self._loggers.items():
            if backlog.is_full:
                self._problems.warn_once(
                    f"{logger} has fallen {LOGGER_CLIPS:,} clips or {LOGGER_BYTES >> 30} GiB "
                    "behind, so the env now waits for it. Log fewer clips, with episode_trigger=, "
                    "step_trigger= or keep=."
                )
                self._problems.report()  # at once, because the wait that it explains may be long
                self._waited_for_loggers += backlog.wait()

    def _advice(self) -> str:
        cause = "the video encoder"
        if self._waited_for_clips > self._waited_for_frames:
            cause += ", keep= or the file system to finish clips"
        return (
            f"The env has spent over a fifth of its time waiting for {cause}. To cut the work, "
            "record fewer envs (envs=), fewer frames (skip=, episode_trigger=, step_trigger=) or "
            "smaller ones (max_size=, Camera(size=))."
        )
