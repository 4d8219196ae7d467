"""Checks for the numbers and choices that users pass as options."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from typing import Any


def whole(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int. NumPy and torch integers count, and so does `1e4`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    number = operator.index(value)
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {number}.")
    return number


def positive(name: str, value: Any) -> float:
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
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name} must be a number or (height, width), got {value!r}.")
    return whole(name, sides[0]), whole(name, sides[1])


def nested_key(name: str, value: Any) -> str | tuple[str, ...]:
    """Read a TensorDict key: a string, or a tuple of strings."""
    if isinstance(value, str):
        return value
    if isinstance(value, tuple) and value and all(isinstance(part, str) for part in value):
        return value if len(value) > 1 else value[0]
    raise TypeError(f"{name} must be a string or a tuple of strings, got {value!r}.")
