"""The values that overlays show. They are kept on the env's device and travel with each frame."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torchrec_video.schedule.episodes import EpisodeStats
    from torchrec_video.step import Step, Values

CURVE_BINS = 128
LABEL_FIELDS = ("env", "camera", "episode", "step", "return")
_LONG_AGO = -(2**40)

# A tensor with a row for each cell, under "env", "episode", "step", "return", "outcome",
# ("entry", key), ("curve", key) or "stride". A curve is the sums over bins of `stride` steps.
FrameValues = dict[Any, Tensor]


class Needs(NamedTuple):
    """What the overlays show beyond episode, step and return."""

    entries: tuple[Any, ...] = ()
    curves: tuple[Any, ...] = ()
    outcome: bool = False


class OverlayValues:
    """Follows `needs` from step to step. Like `EpisodeStats`, it changes no tensor in place.

    An outcome stays on show for `linger_steps`, or if that is `None` until the next episode.
    """

    def __init__(self, needs: Needs, stats: EpisodeStats, linger_steps: int | None) -> None:
        self._shows_outcome = needs.outcome
        self._linger_steps = linger_steps if needs.outcome else None
        self._entries = dict.fromkeys(needs.entries, torch.full_like(stats.total, math.nan))
        empty = stats.total.new_zeros(len(stats.total), CURVE_BINS, dtype=torch.float32)
        self._curves = dict.fromkeys(needs.curves, empty)
        self._stride = torch.ones_like(stats.length)
        self._steps = 0
        self._last_outcome: Tensor
        self._ended_at: Tensor
        self.clear_outcomes()

    def step(self, step: Step, rows: Tensor, before: EpisodeStats) -> None:
        """Take in a step of `rows`."""
        self._steps += 1
        new = {key: _read(step, key).to(before.total) for key in (*self._entries, *self._curves)}
        self._entries = {key: new[key].where(rows, old) for key, old in self._entries.items()}
        if not self._curves:
            return
        # Each bin sums `stride` steps. When a row's bins are full, neighbours merge.
        full = rows & (before.length >= self._stride * CURVE_BINS)
        self._stride = self._stride << full.long()
        bins = (before.length // self._stride).clamp_(max=CURVE_BINS - 1).unsqueeze(1)
        for key, sums in self._curves.items():
            pairs = sums.view(len(sums), -1, 2).sum(2)
            merged = torch.nn.functional.pad(pairs, (0, CURVE_BINS // 2))
            value = new[key].float().nan_to_num(0.0, 0.0, 0.0) * rows
            sums = torch.where(full.unsqueeze(1), merged, sums)
            self._curves[key] = sums.scatter_add_(1, bins, value.unsqueeze(1))

    def note_ends(self, before: EpisodeStats, after: EpisodeStats) -> None:
        if self._linger_steps is not None:
            ended = after.outcome != before.outcome
            self._last_outcome = after.outcome.where(ended, self._last_outcome)
            self._ended_at = self._ended_at.masked_fill(ended, self._steps)

    def clear_outcomes(self) -> None:
        self._last_outcome = torch.zeros_like(self._stride)
        self._ended_at = torch.full_like(self._stride, _LONG_AGO)

    def restart(self, rows: Tensor, values: Values | None) -> None:
        for key, old in self._entries.items():
            new = None if values is None else values.scalar(key)
            self._entries[key] = torch.where(rows, math.nan if new is None else new.to(old), old)
        if self._curves:
            self._stride = self._stride.masked_fill(rows, 1)
            self._curves = {k: c.masked_fill(rows.unsqueeze(1), 0) for k, c in self._curves.items()}

    def outcomes(self, stats: EpisodeStats) -> FrameValues:
        if self._linger_steps is None:
            return {"outcome": stats.outcome} if self._shows_outcome else {}
        return {"outcome": self._last_outcome * (self._ended_at > self._steps - self._linger_steps)}

    def for_frame(self, stats: EpisodeStats) -> FrameValues:
        values: FrameValues = {"episode": stats.number, "step": stats.length, "return": stats.total}
        values |= {("entry", key): value for key, value in self._entries.items()}
        values |= {("curve", key): value for key, value in self._curves.items()}
        return values | self.outcomes(stats) | ({"stride": self._stride} if self._curves else {})


def _read(step: Step, key: Any) -> Tensor:
    if key == "reward" and step.reward is not None:
        return torch.as_tensor(step.reward)
    value = step.values.scalar(key)
    if value is None:
        raise ValueError(
            f"An overlay shows {key!r}, which is not one number for each env. Choose from the "
            f"scalar entries {step.values.scalar_keys()}, or for a Label also from "
            f"{list(LABEL_FIELDS)}."
        )
    return value


def over_tiles(layers: Tensor, tiles: Tensor) -> Tensor:
    """Arrange `[cells, h, w]` to broadcast over `[rows, columns, 3, h, w]`. Spare cells get 0."""
    rows, columns = tiles.shape[:2]
    if spare := rows * columns - len(layers):
        layers = torch.cat([layers, layers.new_zeros(spare, *layers.shape[1:])])
    return layers.view(rows, columns, 1, *layers.shape[1:]).to(tiles.device)
