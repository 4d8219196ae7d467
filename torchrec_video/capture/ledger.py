"""Each chosen env's episode, kept on the device so that following it needs no synchronisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.capture import signals
from torchrec_video.capture.camera import Key
from torchrec_video.capture.selection import Selection
from torchrec_video.compose.overlays.readings import (
    CURVE_BINS,
    LABEL_FIELDS,
    TRUNCATED,
    Needs,
    Readings,
)

_LONG_AGO = 2**40


class Standing(NamedTuple):
    """How one env's episode stands, on the host."""

    outcome: int = 0
    length: int = 0
    total: float = 0.0


class Ledger:
    """Every update makes new tensors. So a frame can keep the ones that it was taken with, and
    tensors from `inference_mode` are never written to."""

    def __init__(
        self,
        episodes: Sequence[int],
        device: torch.device,
        needs: Needs,
        find_reward_keys: Callable[[TensorDictBase], list[Key]],
    ) -> None:
        self._needs = needs
        self._find_reward_keys = find_reward_keys
        self._reward_keys: list[Key] = []
        self._float = torch.float32 if device.type == "mps" else torch.float64
        self.episode = torch.tensor(episodes, device=device)
        self.length = torch.zeros_like(self.episode)
        self.outcome = self.length
        self.total = self.length.to(self._float)
        self._entries = dict.fromkeys(needs.entries, torch.full_like(self.total, math.nan))
        empty = torch.zeros(len(episodes), CURVE_BINS, dtype=torch.float32, device=device)
        self._curves = dict.fromkeys(needs.curves, empty)
        self._stride = torch.ones_like(self.length)
        self._steps = 0
        self.forget_ends()

    def step(
        self,
        before: TensorDictBase,
        after: TensorDictBase,
        selection: Selection,
        stepped: Tensor | None,
        outcome: Tensor | None,
    ) -> None:
        """Count a step of the rows that are `stepped` and have not ended."""
        self._steps += 1
        live = self.outcome == 0
        if stepped is not None:
            live &= stepped.to(live.device)
        if not self._reward_keys:
            self._reward_keys = self._find_reward_keys(after)
        reward = signals.total_reward(after, self._reward_keys, selection)
        if reward is not None:
            self.total = self.total + torch.where(live, reward.to(live.device), 0)
        values = {
            key: self._value(key, (after, before), selection, reward)
            for key in (*self._entries, *self._curves)
        }
        self._entries = {key: values[key].where(live, old) for key, old in self._entries.items()}
        if self._curves:
            self._extend_curves(values, live)
        self.length = self.length + live
        if outcome is not None:
            self._end(live, outcome)

    def end(self, outcome: Tensor) -> None:
        """End the episodes that are under way and have a non-zero `outcome`."""
        self._end((self.outcome == 0) & (self.length > 0), outcome)

    def cut(self, mask: Tensor | None) -> None:
        """A reset is coming, so what is still under way is truncated."""
        self.end(torch.full_like(self.length, TRUNCATED) if mask is None else mask * TRUNCATED)

    def restart(
        self, mask: Tensor | None, data: TensorDictBase | None, selection: Selection
    ) -> None:
        if mask is None:
            mask = torch.ones_like(self.length, dtype=torch.bool)
        mask = mask.to(self.length.device)
        self.episode = self.episode + (mask & (self.length > 0))
        self.length = self.length.masked_fill(mask, 0)
        self.outcome = self.outcome.masked_fill(mask, 0)
        self.total = self.total.masked_fill(mask, 0)
        for key, old in self._entries.items():
            value = None if data is None else signals.scalar(data, key, selection)
            self._entries[key] = torch.where(
                mask, math.nan if value is None else value.to(old), old
            )
        if self._curves:
            self._stride = self._stride.masked_fill(mask, 1)
            self._curves = {k: c.masked_fill(mask.unsqueeze(1), 0) for k, c in self._curves.items()}

    def forget_ends(self) -> None:
        self._last_outcome = torch.zeros_like(self.length)
        self._ended_at = torch.full_like(self.length, -_LONG_AGO)

    def standings(self, count: int) -> list[Standing]:
        """The first `count` rows, in one read from the device."""
        table = torch.stack([self.outcome, self.length, self.total], 1).narrow(0, 0, count)
        return [Standing(int(code), int(length), total) for code, length, total in table.tolist()]

    def next_episodes(self) -> list[int]:
        return (self.episode + (self.length > 0)).tolist()

    def resume(self, next_episodes: Sequence[int]) -> None:
        self.episode = self.episode.new_tensor(next_episodes) - (self.length > 0).long()

    def shown_outcome(self, linger_steps: int | None) -> Tensor:
        """The current episode's, or with `linger_steps` that of any that ended so recently."""
        if linger_steps is None:
            return self.outcome
        return self._last_outcome * (self._ended_at > self._steps - linger_steps)

    def readings(self, linger_steps: int | None) -> Readings:
        """What the overlays show, as of now."""
        readings: Readings = {"episode": self.episode, "step": self.length, "return": self.total}
        readings |= {("entry", key): value for key, value in self._entries.items()}
        readings |= {("curve", key): value for key, value in self._curves.items()}
        if self._curves:
            readings["stride"] = self._stride
        if self._needs.outcome:
            readings["outcome"] = self.shown_outcome(linger_steps)
        return readings

    def _end(self, running: Tensor, outcome: Tensor) -> None:
        fresh = outcome.to(running.device) * running
        self.outcome = self.outcome + fresh
        if self._needs.outcome:
            ended = fresh > 0
            self._last_outcome = fresh.where(ended, self._last_outcome)
            self._ended_at = self._ended_at.masked_fill(ended, self._steps)

    def _value(
        self, key: Key, data: Sequence[TensorDictBase], selection: Selection, reward: Tensor | None
    ) -> Tensor:
        if key == "reward" and reward is not None:
            return reward.to(self.total)
        for holder in data:
            if (value := signals.scalar(holder, key, selection)) is not None:
                return value.to(self.total)
        available = list(dict.fromkeys(k for holder in data for k in signals.scalar_keys(holder)))
        raise ValueError(
            f"An overlay shows {key!r}, which is not one number for each env. Choose from the "
            f"scalar entries {available}, or for a Label also from {list(LABEL_FIELDS)}."
        )

    def _extend_curves(self, values: dict[Key, Tensor], live: Tensor) -> None:
        """Add to each row's bins of `stride` steps. When they are full, neighbours merge."""
        full = live & (self.length >= self._stride * CURVE_BINS)
        self._stride = self._stride << full.long()
        bins = (self.length // self._stride).clamp_(max=CURVE_BINS - 1).unsqueeze(1)
        for key, sums in self._curves.items():
            merged = torch.nn.functional.pad(
                sums.view(len(sums), -1, 2).sum(2), (0, CURVE_BINS // 2)
            )
            value = values[key].float().nan_to_num(0.0, 0.0, 0.0) * live
            sums = torch.where(full.unsqueeze(1), merged, sums)
            self._curves[key] = sums.scatter_add_(1, bins, value.unsqueeze(1))
