"""One env of the job: it gets its recorders at its first step, and never fails for their sake."""

from __future__ import annotations

import os
import sys
import time
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

from torchrec_video.launch import job
from torchrec_video.launch.call import Call, PastReset, Route

if TYPE_CHECKING:
    from torchrec_video.launch.single_envs import Candidate

MAX_OPEN_BATCHES = 8  # of one process
_PROMPT_BATCHES = 16
_SECONDS_BETWEEN_LATER_BATCHES = 60.0
_SHORTEST_TRAININGS_ROLLOUT = 100  # a script takes a few steps of a TorchRL env to look at it
_STEPS = "step", "step_async", "rollout"
_ENDS = "close", "shutdown"
# An env that steps below one of these is a member of a batch, maybe in a worker, or is checked.
_OWNERS = (
    "gymnasium.vector.async_vector_env",
    "stable_baselines3.common.vec_env.subproc_vec_env",
    "torchrl.envs.",
)
_CHECKERS = "gymnasium.utils.env_checker", "stable_baselines3.common.env_checker"
# By the env's id. An attribute would be copied and pickled with the env.
_attachments: dict[int, Attachment] = {}
_inherited: list[Attachment] = []  # a fork must neither use nor free its parent's


def attachment_of(env: object, is_single: bool = False) -> Attachment:
    """Return the env's own. A copy of it, or a fork's, starts afresh."""
    if id(env) not in _attachments:
        weakref.finalize(env, _drop, id(env)).atexit = False
        _attachments[id(env)] = Attachment(is_single)
    return _attachments[id(env)]


def has_attachment(env: object) -> bool:
    return id(env) in _attachments


def end_attachment(env: object) -> None:
    """Record the env no more."""
    if attachment := _attachments.get(id(env)):
        attachment.give_up()


def _drop(key: int) -> None:
    if attachment := _attachments.pop(key, None):
        attachment.end(may_wait=False)  # the garbage collector may run on any thread


def _after_fork() -> None:
    _inherited.extend(_attachments.values())
    _attachments.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _open_routes() -> list[Route]:
    return [x.route for x in list(_attachments.values()) if x.route]


class _Places:
    """Bounds the cost of a job that builds many batches, such as one for each evaluation."""

    def __init__(self) -> None:
        self._given, self._newest_at = 0, 0.0

    def has_room(self) -> bool:
        is_soon = time.monotonic() < self._newest_at + _SECONDS_BETWEEN_LATER_BATCHES
        if is_soon and self._given >= _PROMPT_BATCHES:
            job.say_once(f"has recorded {_PROMPT_BATCHES} batches, and adds at most one a minute.")
            return False
        if len(_open_routes()) >= MAX_OPEN_BATCHES:
            job.say_once(f"records {MAX_OPEN_BATCHES} open batches of a process, and no more.")
            return False
        return True

    def take(self) -> int:
        """Return the number of the next batch, from 1."""
        self._given, self._newest_at = self._given + 1, time.monotonic()
        return self._given


_places = _Places()


class Attachment:
    """It waits for a step, because scripts also build and reset envs only to look at them.

    Attributes:
        route: To its recorders, while they are open.
        is_new: Whether it has heard no call yet.
    """

    def __init__(self, is_single: bool) -> None:
        self.route: Route | None = None
        self.is_new = True
        self._is_single = is_single
        self._candidate: Candidate | None = None
        self._wants_place = True
        self._has_stepped = False
        self._is_mid_episode = False  # it has stepped since its last reset
        self._reset: PastReset | None = None  # if no step has followed

    def hear(self, call: Call) -> Any:
        self.is_new = False
        if call.name in _ENDS:
            self.end(may_wait=True)
        elif self._wants_place and call.name in _STEPS:
            self._try_to_attach(call)
        if self.route is not None:
            return self.route.run(call)
        result = call.run()
        if call.name == "reset" and self._wants_place:
            self._reset = PastReset(call.args, call.options, result)
            self._is_mid_episode = False
        return result

    def give_up(self) -> None:
        self._wants_place, self._reset = False, None
        self.end(may_wait=False)

    def end(self, may_wait: bool) -> None:
        """Only the first training is waited for, or a job of many tasks would wait for each."""
        if (route := self.route) is None:
            return
        for other in _open_routes():
            other.role.note_rivals()
        self.route = None
        waits = may_wait and route.role.is_training() and job.is_first(f"waited-{os.getpid()}")
        route.close(in_background=not waits)

    def _try_to_attach(self, call: Call) -> None:
        reset, self._reset = self._reset, None
        is_torchrls_env = call.name == "rollout" and hasattr(type(call.owner), "step")
        if not self._has_stepped or is_torchrls_env:
            if _is_called_from(_CHECKERS) or (is_torchrls_env and not _is_worth_a_place(call)):
                return
            if _is_called_from(_OWNERS):
                self._wants_place = is_torchrls_env  # whose own helpers take rollouts too
                return
        is_late, self._has_stepped, self._is_mid_episode = self._is_mid_episode, True, True
        try:
            if self._is_single:
                self._attach_single_env(call, reset, is_late)
            elif _places.has_room():
                self._attach(call, reset, is_late and not is_torchrls_env, None)
        except Exception as error:
            self._wants_place = False
            name = type(call.owner).__name__
            job.say_once(f"cannot record {name}, and the job goes on: {error}")

    def _attach_single_env(self, call: Call, reset: PastReset | None, is_late: bool) -> None:
        from torchrec_video.launch.board import board
        from torchrec_video.launch.single_envs import Candidate

        self._candidate = self._candidate or Candidate()
        if (slot := self._candidate.take_slot(is_after_reset=not is_late)) is None:
            return
        try:
            if _places.has_room():
                self._attach(call, reset, is_late, slot)
        finally:
            if self.route is None:
                board().free(slot)

    def _attach(self, call: Call, reset: PastReset | None, is_late: bool, slot: int | None) -> None:
        self._wants_place = False
        job.is_first(job.OUTCOME)
        from torchrec_video.launch.routes import attach

        self.route = attach(call.owner, _places.take(), reset, is_late, slot)


def _is_worth_a_place(rollout: Call) -> bool:
    """Say whether a TorchRL env's rollout is an evaluation, or long enough to be the training."""
    from torchrec_video.launch.board import board

    steps = rollout.args[0] if rollout.args else rollout.options.get("max_steps")
    is_long = isinstance(steps, int) and steps >= _SHORTEST_TRAININGS_ROLLOUT
    return is_long or bool(board().open_slots())


def _is_called_from(modules: tuple[str, ...]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(modules):
        frame = frame.f_back
    return frame is not None
