"""The one place where episodes are counted. It stays on the device, so counting never waits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Array = Any  # a tensor, or on a CPU a NumPy array, whose small ops take a fifth of the time


class EpisodeSummary(NamedTuple):
    """One env's current episode, on the host."""

    number: int = 0
    length: int = 0
    total: float = 0.0
    outcome: int = 0

    @classmethod
    def from_floats(cls, fields: Sequence[float]) -> EpisodeSummary:
        """From one env's column of `EpisodeStats.table`."""
        number, length, total, outcome = fields
        return cls(int(number), int(length), total, int(outcome))


class EpisodeStats(NamedTuple):
    """Each chosen env's current episode, as `[rows]` arrays.

    Nothing is changed in place. So a frame keeps the values that it was taken with, any thread may
    read them, and tensors made under `inference_mode` serve outside it.
    """

    number: Array
    length: Array
    total: Array
    outcome: Array

    @classmethod
    def starting_at(
        cls, numbers: Sequence[int], device: torch.device, needs_tensors: bool
    ) -> EpisodeStats:
        zeros = torch.zeros(len(numbers), dtype=torch.int64, device=device)
        total = zeros.to(torch.float32 if device.type == "mps" else torch.float64)
        columns = torch.tensor(numbers, device=device), zeros, total, zeros
        is_numpy = device.type == "cpu" and not needs_tensors
        return cls(*(column.numpy() if is_numpy else column for column in columns))

    def own(self, values: Array) -> Array:
        """`values` as the kind of array that these are, on their device."""
        if isinstance(self.length, Tensor):
            values = values if isinstance(values, Tensor) else torch.from_numpy(values)
            return values.to(self.length.device, non_blocking=values.is_cpu)
        if isinstance(values, Tensor):
            return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
        return values

    def rows(self, mask: Tensor | None) -> Array:
        return self.length >= 0 if mask is None else self.own(mask)

    def running(self, moved: Array | None) -> Array:
        """The rows that a step counts for: those that moved and had not ended."""
        running = self.outcome == 0
        return running if moved is None else running & self.own(moved)

    def stepped(self, rows: Array, reward: Array | None, outcome: Array | None) -> EpisodeStats:
        number, length, total, ended = self
        if reward is not None:
            total = self._where(rows, total + self.own(reward), total)
        if outcome is not None:
            ended = self._where(rows, self.own(outcome), ended)
        return EpisodeStats(number, length + rows, total, ended)

    def ended(self, outcome: Array) -> EpisodeStats:
        """Give the episodes that are under way this outcome, which may be 0."""
        rows = self.running(self.length > 0)
        return self._replace(outcome=self._where(rows, self.own(outcome), self.outcome))

    def restarted(self, rows: Array) -> EpisodeStats:
        """Resets with no step between them start only one episode."""
        number = self.number + (rows & (self.length > 0))
        return EpisodeStats(number, *(self._where(rows, 0, column) for column in self[1:]))

    def next_numbers(self) -> list[int]:
        """The number of each env's first episode that has had no step yet."""
        return (self.number + (self.length > 0)).tolist()

    def resumed(self, next_numbers: Sequence[int]) -> EpisodeStats:
        return self._replace(number=self.own(np.array(next_numbers)) - (self.length > 0) * 1)

    def table(self, *more: Array) -> Tensor:
        """The four fields and `more`, as the rows of one tensor."""
        columns = [*self, *map(self.own, more)]
        if isinstance(self.length, Tensor):
            return torch.stack(columns)
        return torch.from_numpy(np.array(columns, np.float64))

    def summaries(self, count: int) -> list[EpisodeSummary]:
        """The first `count` rows, in one read from the device."""
        number, length, total, outcome = self
        if isinstance(length, Tensor):
            table = self.table().narrow(1, 0, count).T.tolist()
            return list(map(EpisodeSummary.from_floats, table))
        return [
            EpisodeSummary(number.item(row), length.item(row), total.item(row), outcome.item(row))
            for row in range(count)
        ]

    def _where(self, mask: Array, chosen: Array, other: Array) -> Array:
        return (torch.where if isinstance(mask, Tensor) else np.where)(mask, chosen, other)
