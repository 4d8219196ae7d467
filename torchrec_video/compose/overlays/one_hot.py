"""Telling a one-hot vector from a number for each agent, where the shape does not."""

from __future__ import annotations

import numpy as np


class OneHot:
    """An entry counts as one-hot for as long as it has been so in every env and frame."""

    def __init__(self) -> None:
        self._is_possible = True

    def fits(self, values: np.ndarray) -> bool:
        """Take in a frame's `[cells, agents, n]`."""
        if values.shape[2] == 1 or not self._is_possible:
            return False
        present = values[~np.isnan(values).any(2)]
        ones = (present == 1).sum(1)
        self._is_possible = bool((ones == 1).all() and np.count_nonzero(present) == len(present))
        return self._is_possible
