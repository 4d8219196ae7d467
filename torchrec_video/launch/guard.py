"""A recorder whose failures never reach the job."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from torchrec_video.launch import job
from torchrec_video.recorder import Recorder
from torchrec_video.recording import Recording
from torchrec_video.threads.shutdown import close_from_finalizer

CLOSE_SECONDS = 10.0  # of drawing, so that a finished job frees its GPU
_closing_in_background: weakref.WeakSet[Recording] = weakref.WeakSet()


class Guard:
    """Makes the calls of one recorder, and turns their failures into one message."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self._has_failed = recorder, False
        recorder._recording.problems.listener = _tell

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the recorder's. After an error, it saves its clips and is left out."""
        if self._has_failed:
            return None
        try:
            with np.errstate(all="ignore"):  # the job may have NumPy raise at a NaN
                return function(*args)
        except Exception as error:
            failure, self._has_failed = error, True
        _tell(failure)
        self.recorder._recording.wants_last_steps = lambda: False
        close_all([self], seconds=0)  # outside the `except`, where it would look like a crash
        return None


def close_all(
    guards: Sequence[Guard], seconds: float = CLOSE_SECONDS, in_background: bool = False
) -> None:
    def close() -> None:
        for guard in guards:
            with contextlib.suppress(Exception):  # its problems go to the listener
                guard.recorder.close()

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


def _tell(problem: BaseException) -> None:
    """Advice is passed on. Of failures only the first is, as one cause leads to many."""
    if type(problem) is UserWarning:
        job.say_once(str(problem))
    else:
        job.say_once(f"a recorder failed, and the job goes on: {problem}", "failure")
