"""Calling a function with each member of a batch, in whichever process that member lives.

In a worker, an exception or a missing attribute would end the job. So the function runs there
behind a guard, and its exception is raised in the caller.
"""

from __future__ import annotations

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from torchrec_video.simulators.layers import kinds_of

T = TypeVar("T")
_METHOD = "torchrec_video_answer"
_IN_THIS_PROCESS = frozenset(("SyncVectorEnv", "DummyVecEnv", "torchrl.SerialEnv"))
_IN_WORKERS = frozenset(("AsyncVectorEnv", "SubprocVecEnv", "torchrl.ParallelEnv"))


def has_members(batch: object) -> bool:
    """Say whether it is a batch of envs that are objects of their own."""
    return not kinds_of(batch).isdisjoint(_IN_THIS_PROCESS | _IN_WORKERS)


def local_members(batch: Any) -> Sequence[Any]:
    """Return those of its members that live in this process."""
    kinds = kinds_of(batch)
    if kinds.isdisjoint(_IN_THIS_PROCESS):
        return ()
    return batch._envs if "SerialEnv" in kinds else batch.envs


def on_members(
    batch: Any, function: Callable[[Any], T], rows: Sequence[int] | None = None
) -> Iterator[T]:
    """Yield what `function` gives for these members, or for all. It must be picklable."""
    if members := local_members(batch):
        return map(function, members if rows is None else [members[row] for row in rows])
    kinds, question = kinds_of(batch), _Question(pickle.dumps(function), rows)
    if "AsyncVectorEnv" in kinds:  # which asks every worker
        answers = batch.call(_METHOD, question)
        answers = answers if rows is None else [answers[row] for row in rows]
    elif "SubprocVecEnv" in kinds:
        answers = batch.env_method(_METHOD, question, indices=rows)
    else:
        channels = batch.parent_channels
        channels = channels if rows is None else [channels[row] for row in rows]
        for channel in channels:
            channel.send((_METHOD, ((question,), {})))
        answers = [channel.recv()[1] for channel in channels]
    return map(_result, answers)


def on_first_member(batch: Any, function: Callable[[Any], T]) -> T:
    return next(on_members(batch, function, [0]))


class _Question(NamedTuple):
    """A batch can only call a method of a worker's env. Unpickling this gives the env one."""

    function: bytes
    rows: Sequence[int] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _prepare_worker, tuple(self)


class _Answer(NamedTuple):
    pickled: bytes  # the result, or the exception
    failure: str | None = None  # its traceback


def _prepare_worker(function: bytes, rows: Sequence[int] | None) -> bytes | None:
    """Give the env of the worker's loop the method. Return `None` if it was not asked."""
    loop = _variables_of_workers_loop()
    # A worker of the job's own may call its env something else.
    kind = type(loop["env"]) if "env" in loop else sys.modules["gymnasium"].Env
    if not hasattr(kind, _METHOD):
        setattr(kind, _METHOD, _answer)
    is_gymnasiums = loop.keys() >= {"index", "error_queue"}
    if is_gymnasiums and not hasattr(kind, "get_wrapper_attr"):  # by which it finds a method
        kind.get_wrapper_attr = _attribute
    is_asked = rows is None or not is_gymnasiums or loop["index"] in rows
    return function if is_asked else None


def _variables_of_workers_loop() -> dict[str, Any]:
    frame: Any = sys._getframe(2)
    while frame and "env" not in frame.f_locals:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _attribute(env: object, name: str) -> Any:
    return getattr(env, name)


def _answer(env: object, function: bytes | None) -> _Answer:
    try:
        return _Answer(pickle.dumps(function and pickle.loads(function)(env)))
    except Exception as error:
        failure = traceback.format_exc()
        try:
            pickle.loads(pickled := pickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return _Answer(pickled, failure)


def _result(answer: _Answer) -> Any:
    result = pickle.loads(answer.pickled)
    if answer.failure:
        raise result from RuntimeError(f"In a worker:\n{answer.failure}")
    return result
