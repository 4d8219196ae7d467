"""Calling a function with each member of a batch, in whichever process that member lives.

In a worker, an exception or a missing attribute would end the job. So the function runs there
behind a guard, and its exception is raised in the caller.
"""

from __future__ import annotations

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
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
    """Return those of a batch's members that live in this process."""
    kinds = kinds_of(batch)
    if kinds.isdisjoint(_IN_THIS_PROCESS):
        return ()
    return batch._envs if "SerialEnv" in kinds else batch.envs


def on_members(
    batch: Any, function: Callable[[Any], T], rows: Sequence[int] | None = None
) -> Iterator[T]:
    """Yield what `function` gives for these members, or for all. It must be picklable."""
    if members := local_members(batch):
        return map(function, _chosen(members, rows))
    kinds = kinds_of(batch)
    question = _Question(pickle.dumps(function), rows)
    if "AsyncVectorEnv" in kinds:  # which asks every worker
        answers = _chosen(batch.call(_METHOD, question), rows)
    elif "SubprocVecEnv" in kinds:
        answers = batch.env_method(_METHOD, question, indices=rows)
    else:
        channels = _chosen(batch.parent_channels, rows)
        for channel in channels:
            channel.send((_METHOD, ((question,), {})))
        answers = [channel.recv()[1] for channel in channels]
    return map(_result, answers)


def on_first_member(batch: object, function: Callable[[Any], T]) -> T:
    return next(on_members(batch, function, [0]))


def _chosen(items: Sequence[T], rows: Sequence[int] | None) -> Sequence[T]:
    """Return the items in these rows, or all for `None`."""
    if rows is None:
        return items
    return [items[row] for row in rows]


class _Question(NamedTuple):
    """Carries a pickled function to the workers.

    A batch can only call a method of a worker's env. Unpickling this gives the env one.
    """

    function: bytes
    rows: Sequence[int] | None

    def __reduce__(self) -> tuple[object, ...]:
        return _prepare_worker, tuple(self)


class _Answer(NamedTuple):
    """Carries back what came of a function in a worker."""

    pickled: bytes  # the result, or the exception
    failure: str | None = None  # its traceback


def _prepare_worker(function: bytes, rows: Sequence[int] | None) -> bytes | None:
    """Give the worker's env the method, and return its argument: `None` if it was not asked."""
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
    """Return the local variables of the nearest caller that has an `env`."""
    frame: FrameType | None = sys._getframe(2)
    while frame and "env" not in frame.f_locals:
        frame = frame.f_back
    return dict(frame.f_locals) if frame else {}


def _attribute(env: object, name: str) -> object:
    """Stand in for Gymnasium's `get_wrapper_attr`. Unlike `getattr`, it binds as a method."""
    return getattr(env, name)


def _answer(env: object, function: bytes | None) -> _Answer:
    """Call the pickled function with the env, as its method in a worker. This never raises."""
    try:
        result = None if function is None else pickle.loads(function)(env)
        return _Answer(pickle.dumps(result))
    except Exception as error:
        failure = traceback.format_exc()
        try:
            pickled = pickle.dumps(error)
            pickle.loads(pickled)  # some exceptions fail only here
        except Exception:
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return _Answer(pickled, failure)


def _result(answer: _Answer) -> Any:
    """Return a worker's result, or raise its exception."""
    result = pickle.loads(answer.pickled)
    if answer.failure:
        raise result from RuntimeError(f"In a worker:\n{answer.failure}")
    return result
