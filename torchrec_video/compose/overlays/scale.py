"""A vertical scale that holds still, and the title that gives it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from torchrec_video.compose.overlays.font import Font

_ROUND_NUMBERS = 1, 1.5, 2, 3, 4, 5, 6, 8, 10
_EMS_FOR_WORDS = 9


class Scale:
    """Covers zero and the values of this clip and the one before, out to round numbers."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._own = 0.0, 0.0  # what this clip needs

    def start_clip(self) -> None:
        """So that one wild value does not flatten the clips of the days after it."""
        (self.low, self.high), self._own = self._own, (0.0, 0.0)

    def cover(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)]
        low, high = -_rounded(-float(finite.min(initial=0))), _rounded(float(finite.max(initial=0)))
        self._own = min(self._own[0], low), max(self._own[1], high)
        self.low, self.high = min(self.low, low), max(self.high, high)

    def share(self, values: np.ndarray | float) -> Any:
        """From 0 at the bottom to 1 at the top."""
        return np.clip((np.float64(values) - self.low) / ((self.high - self.low) or 1), 0, 1)

    def title(self, name: str, font: Font, width: int) -> bytes:
        """The name at the left, and the scale at the right if both fit whole."""
        left = font.set(font.shortened(name, width))
        room = width - font.width(left)
        low, high = map(end_text, self.ends)
        forms = [f" {low} to {high}"] * (width >= _EMS_FOR_WORDS * font.size) + [f" {low}:{high}"]
        right = next((x for x in map(font.dim, forms) if font.width(x) <= room), b"")
        return left + font.gap(room - font.width(right)) + right

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


def end_text(end: float, digits: int = 6) -> str:
    """For one end of a scale, with a short exponent."""
    return f"{end + 0:.{digits}g}".replace("e+0", "e").replace("e-0", "e-")


def _rounded(value: float) -> float:
    """The first round number that reaches `value`.

    >>> [_rounded(x) for x in (0, 0.11, 1, 1.0000001, 230)]
    [0.0, 0.15, 1.0, 1.0, 300.0]
    """
    if value < 1e-30:
        return 0.0
    power = math.floor(math.log10(value))
    numbers = (float(f"{number}e{power}") for number in _ROUND_NUMBERS)
    return next(number for number in numbers if number * 1.001 >= value)
