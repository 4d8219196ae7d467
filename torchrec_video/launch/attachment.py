"""One batch of the job: it gets its recorders at its first step, and never fails for their sake."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from torchrec_video.launch import job
from torchrec_video.launch.call import Call, Route

MAX_BATCHES = 8  # of one process. A script may build a new one for each evaluation
_FIRST_STEPS = "step", "step_async", "rollout"
# A batch that steps below one of these is a member of another, maybe in a worker process.
_OUTER_BATCHES = (
    "gymnasium.vector.async_vector_env",
    "stable_baselines3.common.vec_env.subproc_vec_env",
    "torchrl.envs.",
)
_numbers = itertools.count(1)


class Attachment:
    """It waits for a step, because scripts also build and reset batches only to look at them."""

    def __init__(self, owner: Any) -> None:
        self._owner = id(owner), os.getpid()
        self._route: Route | None = None
        self._reset: tuple[Call, Any] | None = None  # the last one so far, with its result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the batch starts afresh, and its file needs no package

    def is_inherited(self, owner: Any) -> bool:
        """By a shallow copy, or by a fork."""
        return self._owner != (id(owner), os.getpid())

    def hear(self, call: Call) -> Any:
        if self._route is None and call.name in _FIRST_STEPS:
            self._route = Call.run
            self._route, self._reset = self._attach(call.owner), None
        if self._route is not None:
            return self._route(call)
        result = call.run()
        if call.name == "reset":
            self._reset = call._replace(owner=None), result
        return result

    def _attach(self, owner: Any) -> Route:
        if _is_member_of_a_batch():
            return Call.run
        job.is_first(job.OUTCOME)
        if (number := next(_numbers)) > MAX_BATCHES:
            job.say_once(f"records a process's first {MAX_BATCHES} batches, and no further ones.")
            return Call.run
        try:
            with _keeping_the_jobs_settings():
                _import_triton_safely()
                from torchrec_video.launch.routes import attach
            return attach(owner, number, self._reset)
        except Exception as error:
            job.say_once(f"cannot record {type(owner).__name__}, and the job goes on: {error}")
            return Call.run


def _is_member_of_a_batch() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_OUTER_BATCHES):
        frame = frame.f_back
    return frame is not None


@contextlib.contextmanager
def _keeping_the_jobs_settings() -> Iterator[None]:
    """Importing TorchRL warns, and sets how the job starts its workers."""
    import multiprocessing

    start_method = multiprocessing.get_start_method(allow_none=True)
    try:
        with warnings.catch_warnings(record=True):  # as it puts filters before ours
            warnings.simplefilter("ignore")
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)


def _import_triton_safely() -> None:
    """TorchRL imports it. Its own LLVM crashes if it binds to the one that OSMesa has loaded."""
    import ctypes

    if sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return
    flags = sys.getdlopenflags()
    try:
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        with contextlib.suppress(ImportError):
            import triton  # noqa: F401
    finally:
        sys.setdlopenflags(flags)
