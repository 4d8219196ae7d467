"""Leaving the renderer that our `render()` has set up out of an env's pickles and copies."""

from __future__ import annotations

import contextlib
import pickle
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from torchrec_video.simulators.hooks import call_before

_REDUCE = "__reduce_ex__"  # pickle and copy look for it in the env's own attributes first
_ABSENT = object()


class _Change(NamedTuple):
    """Holds one attribute of an env before and after a render."""

    before: object  # `_ABSENT` if the render has added it
    after: object


@contextlib.contextmanager
def keeping_it_picklable(env: object) -> Iterator[None]:
    """Leave what the block gives the env out of its copies, if some of it cannot be pickled."""
    attributes = getattr(env, "__dict__", {})
    before = dict(attributes)
    try:
        yield
    finally:
        changes = {
            name: _Change(before.get(name, _ABSENT), value)
            for name, value in attributes.items()
            if value is not before.get(name, _ABSENT)
        }
        reducer = attributes.get(_REDUCE)
        if isinstance(reducer, _ReducerWithoutRenderer):
            reducer.note(changes)
        elif any(map(_sets_up_a_renderer, changes.values())):
            with contextlib.suppress(TypeError):  # it has no weak references
                attributes[_REDUCE] = _ReducerWithoutRenderer(env, changes)
                if hasattr(type(env), "close"):
                    call_before(env, "close", _drop_pygames_objects)


def _drop_pygames_objects(env: object) -> None:
    """Take away those of our renders, or `close` would shut down pygame for the whole job."""
    reducer = vars(env).get(_REDUCE)
    for name, (before, after) in getattr(reducer, "changes", {}).items():
        is_pygames = type(after).__module__.startswith("pygame")
        if is_pygames and before is None and vars(env).get(name) is after:
            vars(env)[name] = None


def _sets_up_a_renderer(change: _Change) -> bool:
    """Say whether an empty attribute has got a value that cannot be pickled."""
    was_empty = change.before is None or change.before is _ABSENT
    return was_empty and not _can_pickle(change.after)


class _ReducerWithoutRenderer:
    """Pickles an env as it was before our renders. What the job has set since stays."""

    def __init__(self, env: object, changes: dict[str, _Change]) -> None:
        self._env = weakref.ref(env)
        self.changes = changes

    def note(self, changes: dict[str, _Change]) -> None:
        """Add the changes of a further render, and keep each value from before the first."""
        for name, change in changes.items():
            earlier = self.changes.get(name)
            if earlier is not None and earlier.after is change.before:
                change = change._replace(before=earlier.before)
            self.changes[name] = change

    def __call__(self, protocol: int) -> object:
        env = self._env()
        reduced = getattr(type(env), _REDUCE)(env, protocol)
        if isinstance(reduced, str) or len(reduced) < 3 or not isinstance(reduced[2], dict):
            return reduced
        state = {name: value for name, value in reduced[2].items() if name != _REDUCE}
        for name, (before, after) in self.changes.items():
            if name not in state:
                continue
            # The job's own render may have replaced a picture, and kept the rest of ours.
            if state[name] is after or not _can_pickle(state[name]):
                state[name] = before
        state = {name: value for name, value in state.items() if value is not _ABSENT}
        return (*reduced[:2], state, *reduced[3:])


def _can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True
