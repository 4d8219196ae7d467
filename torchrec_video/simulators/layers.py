"""Looking through an env's wrappers, by their classes' names and without importing a library."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator
from typing import Any

RECORDED_ENV = "_recorded_env"  # where the package's own wrappers keep theirs
_INNER_NAMES = RECORDED_ENV, "env", "venv", "_env", "_wrapped_env"


def kinds_of(env: Any) -> frozenset[str]:
    """Return the names of its classes, their packages, and each name within its package."""
    return _kinds_of_class(env.__class__)


@functools.lru_cache(256)
def _kinds_of_class(kind: type) -> frozenset[str]:
    names: set[str] = set()
    for parent in kind.__mro__:
        package = parent.__module__.partition(".")[0]
        names |= {package, parent.__name__, f"{package}.{parent.__name__}"}
    return frozenset(names)


def layers_of(env: object) -> Iterator[Any]:
    """Yield the env and those that it wraps, outermost first."""
    while env is not None:
        yield env
        inner = map(getattr(env, "__dict__", {}).get, _INNER_NAMES)
        env = next((x for x in inner if hasattr(x, "reset") and x is not env), None)


def torchrls_inner_env(wrapper: object) -> Any:
    """Return the other library's env inside a wrapper such as `GymWrapper`, or `None`."""
    is_isaac_labs = type(wrapper).__module__.startswith("isaaclab_rl.")
    return vars(wrapper).get("env" if is_isaac_labs else "_env")


def weakly(env: object) -> Any:
    """Return a stand-in for the env that does not keep it alive, if it allows one."""
    try:
        return weakref.proxy(env)
    except TypeError:
        return env
