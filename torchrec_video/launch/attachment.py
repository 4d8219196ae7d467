"""One batch of the job: it gets its recorders at its first step, and never fails for their sake."""

from __future__ import annotations

import os
import sys
import time
import weakref
from typing import Any

from torchrec_video.launch import job
from torchrec_video.launch.call import Call, Route

MAX_OPEN_BATCHES = 8  # of one process
_PROMPT_BATCHES = 16
_SECONDS_BETWEEN_LATER_BATCHES = 60.0
_STEPS = "step", "step_async", "rollout"
_ENDS = "close", "shutdown"
# A batch that steps below one of these is a member of another, maybe in a worker process.
_OUTER_BATCHES = (
    "gymnasium.vector.async_vector_env",
    "stable_baselines3.common.vec_env.subproc_vec_env",
    "torchrl.envs.",
)
# By the ids of the process and the batch. An attribute would be copied and pickled with the batch.
_attachments: dict[tuple[int, int], Attachment] = {}


def attachment_of(batch: object) -> Attachment:
    """Return the batch's own. A copy of it, or a fork's, starts afresh."""
    key = os.getpid(), id(batch)
    if key not in _attachments:
        weakref.finalize(batch, _drop, key).atexit = False
        _attachments[key] = Attachment()
    return _attachments[key]


def _drop(key: tuple[int, int]) -> None:
    if key[0] == os.getpid() and (attachment := _attachments.pop(key, None)):
        attachment.end(may_wait=False)  # the garbage collector may run on any thread


def _open_attachments() -> list[Attachment]:
    each = _attachments.copy().items()
    return [x for (process, _), x in each if x.is_open and process == os.getpid()]


class _Places:
    """Bounds the cost of a job that builds many batches, such as one for each evaluation."""

    def __init__(self) -> None:
        self._given, self._newest_at = 0, 0.0

    def take(self) -> int | None:
        """Return the number of the next batch, from 1, if it may be recorded now."""
        is_soon = time.monotonic() < self._newest_at + _SECONDS_BETWEEN_LATER_BATCHES
        if is_soon and self._given >= _PROMPT_BATCHES:
            job.say_once(f"has recorded {_PROMPT_BATCHES} batches, and adds at most one a minute.")
            return None
        if len(_open_attachments()) >= MAX_OPEN_BATCHES:
            job.say_once(f"records {MAX_OPEN_BATCHES} open batches of a process, and no more.")
            return None
        self._given, self._newest_at = self._given + 1, time.monotonic()
        return self._given


_places = _Places()


class Attachment:
    """It waits for a step, because scripts also build and reset batches only to look at them."""

    def __init__(self) -> None:
        self.is_open, self.steps = False, 0
        self._wants_place = False
        self._route: Route | None = None
        self._reset: tuple[Call, Any] | None = None  # the last one so far, with its result
        self._steps_of_rivals = 0  # the most of any batch that ended while this one was open

    def hear(self, call: Call) -> Any:
        if call.name in _STEPS:
            self.steps += 1
            if self.steps == 1:
                self._wants_place = not _is_member_of_a_batch()
            if self._wants_place and (number := _places.take()):
                self._wants_place, self._route = False, self._attach(call.owner, number)
            self._reset = None
            self.is_open = self._route is not None
        elif call.name in _ENDS:
            self.end(may_wait=True)
        if self._route is not None:
            return self._route.run(call)
        result = call.run()
        if call.name == "reset" and not self.steps:
            self._reset = call._replace(owner=None), result
        return result

    def is_training(self) -> bool:
        """Say whether no batch beside it has taken more steps. The others are evaluations."""
        others = [other.steps for other in _open_attachments()] if self.is_open else []
        return self.steps >= max([self._steps_of_rivals, *others])

    def end(self, may_wait: bool) -> None:
        """Only the first training is waited for, or a job of many tasks would wait for each."""
        if self._route is None or not self.is_open:
            return
        self.is_open = False
        for other in _open_attachments():
            self._steps_of_rivals = max(self._steps_of_rivals, other.steps)
            other._steps_of_rivals = max(other._steps_of_rivals, self.steps)
        waits = may_wait and self.is_training() and job.is_first(f"waited-{os.getpid()}")
        self._route.close(in_background=not waits)

    def _attach(self, owner: Any, number: int) -> Route | None:
        job.is_first(job.OUTCOME)
        try:
            from torchrec_video.launch.routes import attach

            return attach(owner, number, self._reset, self.is_training, is_late=self.steps > 1)
        except Exception as error:
            job.say_once(f"cannot record {type(owner).__name__}, and the job goes on: {error}")
            return None


def _is_member_of_a_batch() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_OUTER_BATCHES):
        frame = frame.f_back
    return frame is not None
