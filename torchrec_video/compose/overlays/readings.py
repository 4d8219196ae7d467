"""The values that overlays show, which travel with the frame that they belong to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

TERMINATED = 1
TRUNCATED = 2
CURVE_BINS = 128
LABEL_FIELDS = ("env", "camera", "episode", "step", "return")

# A tensor with a row for each cell, under "env", "episode", "step", "return", "outcome",
# ("entry", key), ("curve", key) or "stride". A curve is the sums over bins of `stride` steps.
Readings = dict[Any, Tensor]


@dataclass(frozen=True)
class Needs:
    """What has to be followed from step to step, beyond episode, step and return."""

    entries: tuple[Any, ...] = ()
    curves: tuple[Any, ...] = ()
    outcome: bool = False


def over_tiles(layers: Tensor, tiles: Tensor) -> Tensor:
    """Arrange `[cells, h, w]` to broadcast over `[rows, columns, 3, h, w]`. Spare cells get 0."""
    rows, columns = tiles.shape[:2]
    if spare := rows * columns - len(layers):
        layers = torch.cat([layers, layers.new_zeros(spare, *layers.shape[1:])])
    return layers.view(rows, columns, 1, *layers.shape[1:]).to(tiles.device)
