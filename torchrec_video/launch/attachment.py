"""One batch of the job: it gets its recorders at its first step, and never fails for their sake."""

from __future__ import annotations

import itertools
import os
import sys
import weakref
from typing import Any

from torchrec_video.launch import job
from torchrec_video.launch.call import Call, Route

MAX_OPEN_BATCHES = 8  # of one process
_STEPS = "step", "step_async", "rollout"
_ENDS = "close", "shutdown"
# A batch that steps below one of these is a member of another, maybe in a worker process.
_OUTER_BATCHES = (
    "gymnasium.vector.async_vector_env",
    "stable_baselines3.common.vec_env.subproc_vec_env",
    "torchrl.envs.",
)
_numbers = itertools.count(1)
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


class Attachment:
    """It waits for a step, because scripts also build and reset batches only to look at them."""

    def __init__(self) -> None:
        self.is_open, self.steps = False, 0
        self._route: Route | None = None
        self._reset: tuple[Call, Any] | None = None  # the last one so far, with its result
        self._was_training = False  # as it ended

    def hear(self, call: Call) -> Any:
        if call.name in _STEPS:
            self.steps += 1
            if self.steps == 1:
                self._route, self._reset = self._attach(call.owner), None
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
        """Say whether no open batch has taken more steps. The others are evaluations."""
        if not self.is_open:
            return self._was_training
        return all(other.steps <= self.steps for other in _open_attachments())

    def end(self, may_wait: bool) -> None:
        """The job goes on after an evaluation, so only the training's clips are waited for."""
        if self._route is not None and self.is_open:
            self._was_training, self.is_open = self.is_training(), False
            self._route.close(in_background=not (may_wait and self._was_training))

    def _attach(self, owner: Any) -> Route | None:
        if _is_member_of_a_batch():
            return None
        job.is_first(job.OUTCOME)
        if len(_open_attachments()) >= MAX_OPEN_BATCHES:
            job.say_once(f"records {MAX_OPEN_BATCHES} open batches of a process, and no more.")
            return None
        try:
            from torchrec_video.launch.routes import attach

            return attach(owner, next(_numbers), self._reset, self.is_training)
        except Exception as error:
            job.say_once(f"cannot record {type(owner).__name__}, and the job goes on: {error}")
            return None


def _is_member_of_a_batch() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_OUTER_BATCHES):
        frame = frame.f_back
    return frame is not None
