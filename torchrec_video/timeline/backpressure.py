"""Holding the env back while a queue is full, and telling the user why."""

from __future__ import annotations

import time

from torchrec_video.deliver.delivery import LOGGER_BYTES, LOGGER_CLIPS, Delivery
from torchrec_video.deliver.preparer import Preparer
from torchrec_video.threads.problems import Problems

_WAITING_SHARE = 0.2
_WAITING_SECONDS = 1.0  # a shorter wait says nothing about the run


class Backpressure:
    """For the env's thread, between its turns."""

    def __init__(self, preparer: Preparer, delivery: Delivery, problems: Problems) -> None:
        self._frames, self._clips = preparer.frame_backlog, preparer.clip_backlog
        self._loggers = {logger: backlog for logger, (_, backlog) in delivery.loggers.items()}
        self._problems = problems
        self._began = 0.0  # with the first step
        self._for_frames = self._for_clips = self._for_loggers = 0.0
        self._has_warned = False

    @property
    def seconds_waited(self) -> float:
        return self._for_frames + self._for_clips + self._for_loggers

    def note_step(self) -> None:
        self._began = self._began or time.monotonic()

    def wait_for_encoders(self, is_live: bool, is_counted: bool = True) -> None:
        """Stored data always outruns the encoders, so only a live env is warned about them."""
        if self._frames.is_full or self._clips.is_full:
            frames, clips = self._frames.wait(), self._clips.wait()
            if not is_counted:
                return
            self._for_frames, self._for_clips = self._for_frames + frames, self._for_clips + clips
            allowed = max(_WAITING_SECONDS, _WAITING_SHARE * (time.monotonic() - self._began))
            if is_live and not self._has_warned and self._for_frames + self._for_clips > allowed:
                self._has_warned = True
                self._problems.warn_once(self._advice())

    def wait_for_loggers(self) -> None:
        for logger, backlog in self._loggers.items():
            if backlog.is_full:
                self._problems.warn_once(
                    f"{logger} has fallen {LOGGER_CLIPS:,} clips or {LOGGER_BYTES >> 30} GiB "
                    "behind, so the env now waits for it. Log fewer clips, with episode_trigger=, "
                    "step_trigger= or keep=."
                )
                self._problems.report()  # at once, because the wait that it explains may be long
                self._for_loggers += backlog.wait()

    def _advice(self) -> str:
        cause = "the video encoder"
        if self._for_clips > self._for_frames:
            cause += ", keep= or the file system to finish clips"
        return (
            f"The env has spent over a fifth of its time waiting for {cause}. To cut the work, "
            "record fewer envs (envs=), fewer frames (skip=, episode_trigger=, step_trigger=) or "
            "smaller ones (max_size=, Camera(size=))."
        )
