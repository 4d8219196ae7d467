"""Keeping a renderer out of its env, which could then be neither pickled nor copied."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any


class RendererAside:
    """Holds the attributes that `render()` sets up, and lends them to the env for each render.

    Once the job has rendered too, the env has its own, and those are used.
    """

    def __init__(self) -> None:
        self._attributes: dict[str, Any] = {}

    @contextlib.contextmanager
    def lent_to(self, env: object) -> Iterator[None]:
        own = getattr(env, "__dict__", {})
        before = dict(own)
        own.update({x: value for x, value in self._attributes.items() if _is_unset(before, x)})
        try:
            yield
        finally:
            added = {x: own[x] for x in own if _is_unset(before, x) and not _is_unset(own, x)}
            if self._attributes.keys() & added or not all(map(_can_pickle, added.values())):
                self._attributes = added
                for name in added:
                    if name in before:
                        own[name] = before[name]
                    else:
                        del own[name]


def _is_unset(attributes: dict[str, Any], name: str) -> bool:
    value = attributes.get(name)
    return value is None or value is False


def _can_pickle(value: object) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True
