"""Numbers as text that does not jump as they change."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

_ZEROS = str.maketrans("123456789", "0" * 9)  # all digits have one width


class _Seen(NamedTuple):
    widest: str
    largest: float = 0.0
    has_fractions: bool = False


class Readout:
    """One field's form and width, which suit its values in this clip and the one before."""

    def __init__(self, widest: str) -> None:
        self._empty = self._own = self._before = _Seen(widest)

    @property
    def widest(self) -> str:
        return max(self._before.widest, self._own.widest, key=_width)

    def start_clip(self) -> None:
        self._before, self._own = self._own, self._empty

    def columns(self, numbers: np.ndarray) -> list[list[str]]:
        """The text of each column of `[cells, n]`."""
        widest, largest, has_fractions = self._own
        if numbers.dtype.kind == "i":
            columns = [list(map(str, column)) for column in numbers.T.tolist()]
        else:
            finite = numbers[np.isfinite(numbers)]
            largest = max(largest, float(np.abs(finite).max(initial=0)))
            has_fractions = has_fractions or bool((finite % 1).any())
            reach = max(largest, self._before.largest)
            decimals = has_fractions or self._before.has_fractions
            columns = [[number_text(x, reach, decimals) for x in xs] for xs in numbers.T.tolist()]
        # A fraction keeps room for its sign, which may come and go at every step.
        texts = " ".join([widest, "-0.00" * has_fractions, *map(" ".join, columns)])
        shapes = set(texts.translate(_ZEROS).split())
        self._own = _Seen(max(sorted(shapes), key=_width), largest, has_fractions)
        return columns


def number_text(value: float, largest: float, has_fractions: bool) -> str:
    """About three digits, for a field whose values reach `largest`.

    >>> [number_text(x, 2000, True) for x in (3.0, -0.12345, 1234.56, -2.5e-5, math.nan)]
    ['3.00', '-0.12', '1235', '0.00', '-']
    >>> number_text(12.0, 12, False), number_text(2.5e-5, 0.001, True)
    ('12', '2.5e-05')
    """
    size = abs(value)
    if size >= 1e7 or (0 < size < 0.01 and largest < 0.1):
        return f"{value:.2g}"
    if math.isnan(value):
        return "-"
    if size >= 99.95 or not has_fractions:
        return f"{value + 0:.0f}"
    return f"{value:.1f}" if size >= 9.995 else f"{value:.2f}" if size >= 0.005 else "0.00"


def _width(text: str) -> float:
    """In digits."""
    return len(text) - (text.count(".") + text.count("-")) / 2
