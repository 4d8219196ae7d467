"""Checks for the numbers and choices that users pass as options."""

from __future__ import annotations

import inspect
import math
import operator
import pickle
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

T = TypeVar("T")


def plain(value: Any) -> Any:
    """Lists, dicts and Python's numbers, for OmegaConf's containers and for arrays."""
    if type(value).__module__.startswith("omegaconf."):
        return sys.modules["omegaconf"].OmegaConf.to_object(value)
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    return value


def config_friendly(cls: type[T]) -> type[T]:
    """Let Hydra put a dataclass in a list. OmegaConf reads its annotations, and refuses unions."""
    cls.__annotations__ = dict.fromkeys(cls.__annotations__, Any)
    return cls


def switch(name: str, value: Any) -> bool:
    one_of(name, plain(value), (False, True))
    return bool(value)


def whole(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. NumPy and torch integers count, and so does `1e4`."""
    value = plain(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}.")
    return number


def positive(name: str, value: Any) -> float:
    value = plain(value)
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be finite and above 0, got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def pixel_pair(name: str, value: Any) -> tuple[int, int] | None:
    """Read `(height, width)`, or one number for a square."""
    if value is None:
        return None
    value = plain(value)
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be a number or (height, width), got {value!r}.")
    return whole(name, sides[0]), whole(name, sides[1])


def nested_key(name: str, value: Any) -> str | tuple[str, ...]:
    """Read a TensorDict key: a string, or a tuple or list of strings."""
    value = plain(value)
    if isinstance(value, str):
        return value
    if isinstance(value, tuple | list) and value and all(isinstance(part, str) for part in value):
        return tuple(value) if len(value) > 1 else value[0]
    raise TypeError(f"{name} must be a string or a tuple of strings, got {value!r}.")


class Picklable:
    """A function that can travel to worker processes, even if it is a lambda."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def __getstate__(self) -> bytes:
        import cloudpickle

        return cloudpickle.dumps(self.function)

    def __setstate__(self, pickled: bytes) -> None:
        self.function = pickle.loads(pickled)


def picklable(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if isinstance(function, Picklable) else Picklable(function)


def without_arguments(name: str, function: Callable[[], Any]) -> Callable[[], Any]:
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise TypeError(f"{name} is called with no arguments, as in `lambda: value`.") from None
    except ValueError:  # a built-in that does not tell
        pass
    return picklable(function)
