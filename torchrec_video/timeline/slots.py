"""A column of a ring or a block, with a view of each of its slots."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


class Slots:
    """A column of `[slots, ...]`, and a view of each slot.

    The views are made once, as making one costs about as much as a small copy.
    """

    def __init__(self, column: Tensor) -> None:
        self.column = column
        self._reshaped: dict[tuple[int, ...], Slots] = {}
        with torch.inference_mode(False):  # they must still be writable during training
            self.views: Sequence[Tensor] = column.unbind()

    def reshaped(self, shape: tuple[int, ...]) -> Slots | None:
        """Return the same memory with slots of this shape, or `None` if that would take a copy."""
        if shape == self.column.shape[1:]:
            return self
        if shape not in self._reshaped and self.column.is_contiguous():
            with torch.inference_mode(False):
                self._reshaped[shape] = Slots(self.column.view(len(self.views), *shape))
        return self._reshaped.get(shape)
