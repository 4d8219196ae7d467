"""The one place where episodes are counted. It stays on the device, so counting never waits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class EpisodeSummary(NamedTuple):
    """One env's current episode, on the host."""

    number: int = 0
    length: int = 0
    total: float = 0.0
    outcome: int = 0


class EpisodeStats(NamedTuple):
    """Each chosen env's current episode, as `[rows]` tensors.

    Nothing is changed in place. So a frame keeps the values that it was taken with, any thread may
    read them, and tensors made under `inference_mode` serve outside it.
    """

    number: Tensor
    length: Tensor
    total: Tensor
    outcome: Tensor

    @classmethod
    def starting_at(cls, numbers: Sequence[int], device: torch.device) -> EpisodeStats:
        zeros = torch.zeros(len(numbers), dtype=torch.int64, device=device)
        total = zeros.to(torch.float32 if device.type == "mps" else torch.float64)
        return cls(torch.tensor(numbers, device=device), zeros, total, zeros)

    def running(self, moved: Tensor | None) -> Tensor:
        """The rows that a step counts for: those that moved and had not ended."""
        running = self.outcome.logical_not()
        return running if moved is None else running & moved.to(running.device)

    def stepped(self, rows: Tensor, reward: Tensor | None, outcome: Tensor | None) -> EpisodeStats:
        number, length, total, ended = self
        if reward is not None:
            total = torch.where(rows, total + reward.to(rows.device), total)
        if outcome is not None:
            ended = torch.where(rows, outcome.to(rows.device), ended)
        return EpisodeStats(number, length + rows, total, ended)

    def ended(self, outcome: Tensor) -> EpisodeStats:
        """Give the episodes that are under way this outcome, which may be 0."""
        rows = self.running(self.length.bool())
        return self._replace(outcome=torch.where(rows, outcome.to(rows.device), self.outcome))

    def restarted(self, rows: Tensor) -> EpisodeStats:
        """Resets with no step between them start only one episode."""
        number = self.number + rows.logical_and(self.length)
        return EpisodeStats(number, *(column.masked_fill(rows, 0) for column in self[1:]))

    def next_numbers(self) -> list[int]:
        """The number of each env's first episode that has had no step yet."""
        return (self.number + self.length.bool()).tolist()

    def resumed(self, next_numbers: Sequence[int]) -> EpisodeStats:
        return self._replace(number=self.number.new_tensor(next_numbers) - self.length.sign())

    def summaries(self, count: int) -> list[EpisodeSummary]:
        """The first `count` rows, in one read from the device."""
        table = torch.stack(self, 1).narrow(0, 0, count).tolist()
        return [EpisodeSummary(int(n), int(t), total, int(code)) for n, t, total, code in table]
