"""A recorder whose failures never reach the job."""

from __future__ import annotations

import contextlib
import re
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchrec_video.launch import job
from torchrec_video.recorder import Recorder
from torchrec_video.recording import Recording
from torchrec_video.threads.shutdown import close_from_finalizer

CLOSE_SECONDS = 10.0  # of drawing, so that a finished job frees its GPU
_OPTIONS = re.compile(r"\w=|Recorder|Replay|\bwrap\b|\b(dump|close|redraw)\(")
_closing_in_background: weakref.WeakSet[Recording] = weakref.WeakSet()


class Guard:
    """Makes the calls of one recorder, and turns their failures into one message.

    Attributes:
        is_awake: Whether the recorder gets the calls.
    """

    def __init__(self, recorder: Recorder, has_options: bool) -> None:
        """Guard a recorder. With `has_options` it is the user's, who can follow advice on those."""
        self.recorder = recorder
        self.is_awake, self.has_failed = True, False
        self._seconds = 0.0
        self._tell = _tell if has_options else _tell_without_options
        recorder._recording.problems.listener = self._tell

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the recorder's. After an error, it saves its clips and is left out."""
        if self.has_failed or not self.is_awake:
            return None
        began = time.perf_counter()
        try:
            with np.errstate(all="ignore"):  # the job may have NumPy raise at a NaN
                return function(*args)
        except Exception as error:
            failure, self.has_failed = error, True
        finally:
            self._seconds += time.perf_counter() - began
        self._tell(failure)
        self.recorder._recording.wants_last_steps = lambda: False
        close_all([self], seconds=0)  # outside the `except`, where it would look like a crash
        return None

    def take_seconds(self) -> float:
        """Return how long the job has spent in its calls since this was last asked."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds


def close_all(
    guards: Sequence[Guard], seconds: float = CLOSE_SECONDS, in_background: bool = False
) -> None:
    def close() -> None:
        # All end their clips first, or one's drawing would leave the next no time for 3D.
        for step in Recording.end_clips_for_good, Recording.close:
            for guard in guards:
                with contextlib.suppress(Exception):  # its problems go to the listener
                    step(guard.recorder._recording)

    for guard in guards:
        guard.recorder._recording.hurry(seconds)
    if in_background:
        for earlier in list(_closing_in_background):  # so that drawing processes do not pile up
            earlier.hurry(0)
        _closing_in_background.clear()
        _closing_in_background.update(guard.recorder._recording for guard in guards)
        close_from_finalizer(close, may_wait=False)
    else:
        close()


def _tell(problem: BaseException, text: str | None = None) -> None:
    """Pass on advice. Of failures, pass on only the first, as one cause leads to many."""
    if type(problem) is UserWarning:
        job.say_once(text or str(problem))
    else:
        job.say_once(f"a recorder failed, and the job goes on: {text or problem}", "failure")


def _tell_without_options(problem: BaseException) -> None:
    """Pass on a message's cause, and only those of its fixes that need no `Recorder`."""
    cause, *rest = re.split(r"(?<=\.)\s+(?=[A-Z])", str(problem))
    _tell(problem, " ".join([cause, *(text for text in rest if not _OPTIONS.search(text))]))
