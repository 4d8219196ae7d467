"""Keeping the states of random generators: the process's own, and those inside an env."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.threads.worker import THREAD_PREFIX

_MAX_DEPTH = 3
_MAX_OBJECTS = 2000
_MAX_ITEMS = 32  # a longer list holds data
_NOT_SEARCHED = types.ModuleType, type, types.FunctionType, types.MethodType
Path = tuple[object, ...]  # the attributes' names and the items' keys that lead to a generator


class _Generator(NamedTuple):
    """Gets and sets the state of one random generator, of whichever library."""

    get_state: Callable[[], object]
    set_state: Callable[[Any], object]


@contextlib.contextmanager
def keeping_global_random_states() -> Iterator[None]:
    """Keep Python's, NumPy's and torch's states, unless another of the job's threads has run."""
    owners: list[object] = [random._inst, np.random.mtrand._rand]
    if torch := sys.modules.get("torch"):
        owners += [torch.default_generator, *torch.cuda.default_generators]
    times = _time_of_other_threads()

    def has_run_alone() -> bool:
        return times is not None and _time_of_other_threads() == times

    with _keeping(owners, may_restore=has_run_alone):
        yield


def keeping_random_states(
    env: object, paths: list[Path]
) -> contextlib.AbstractContextManager[None]:
    """Keep the generators that these paths lead to by now. A reset may have replaced one."""
    return _keeping([_at(env, path) for path in paths], may_restore=lambda: True)


def find_generators(env: object) -> list[Path]:
    """Return the paths to the generators in an env's attributes and theirs, nearest first."""
    found: list[Path] = []
    level: list[tuple[Path, object]] = [((), env)]
    seen = {id(env)}
    for _ in range(_MAX_DEPTH):
        inside = _one_level_down(level)
        level = []
        for path, part in itertools.islice(inside, _MAX_OBJECTS):
            if _as_generator(part):
                found.append(path)
            elif id(part) not in seen:
                seen.add(id(part))
                level.append((path, part))
    return found


def _one_level_down(level: list[tuple[Path, object]]) -> Iterator[tuple[Path, object]]:
    """Yield the parts of each of these objects, with their paths."""
    for path, owner in level:
        for key, part in _parts(owner).items():
            yield (*path, key), part


@contextlib.contextmanager
def _keeping(owners: Iterable[object], may_restore: Callable[[], bool]) -> Iterator[None]:
    """Put back the states of those that are generators, if `may_restore` says so at the end."""
    states = [(x, x.get_state()) for x in map(_as_generator, owners) if x]
    try:
        yield
    finally:
        if may_restore():
            for generator, state in states:
                generator.set_state(state)


def _as_generator(owner: Any) -> _Generator | None:
    """Return the access to an object's random state, or `None` if it is no generator."""
    kind = type(owner)
    torch = sys.modules.get("torch")
    if issubclass(kind, np.random.Generator):
        bits = owner.bit_generator
        return _Generator(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if kind is np.random.RandomState:  # ManiSkill's subclass only holds a list of them
        return _Generator(lambda: owner.get_state(legacy=False), owner.set_state)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return _Generator(owner.getstate, owner.setstate)
    if torch and issubclass(kind, torch.Generator):
        return _Generator(owner.get_state, owner.set_state)
    return None


def _parts(owner: Any) -> dict[object, object]:
    """Return its items or attributes, without running any of its code."""
    kind = type(owner)
    if kind in (dict, list, tuple):
        if len(owner) > _MAX_ITEMS:
            return {}
        return dict(owner) if kind is dict else dict(enumerate(owner))
    if kind.__dictoffset__ == 0 or issubclass(kind, _NOT_SEARCHED):
        return {}
    with contextlib.suppress(AttributeError, TypeError):
        return dict(object.__getattribute__(owner, "__dict__"))
    return {}


def _at(owner: object, path: Path) -> object:
    """Return what the path leads to, or `None` if it no longer leads anywhere."""
    for key in path:
        owner = _parts(owner).get(key)
    return owner


def _time_of_other_threads() -> list[int] | None:
    """Return the CPU time of each of the job's other threads, or `None` if that is unknown."""
    own = threading.current_thread()
    others = [x for x in threading.enumerate() if x is not own]
    others = [x for x in others if not x.name.startswith(THREAD_PREFIX)]
    if others and sys.platform != "linux":
        return None
    try:
        # Linux's id of a thread's clock. `pthread_getcpuclockid` can crash if it has ended.
        return [time.clock_gettime_ns(~(x.native_id or 0) << 3 | 6) for x in others]
    except OSError:
        return None
