"""An entry's values over each env's episode, in a fixed number of bins on its own device."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

BINS = 128


class Curve(NamedTuple):
    """Nothing is changed in place, so a frame keeps the curve that it was taken with."""

    sums: Tensor  # [rows, 2 * series, BINS]. The second half counts the steps that had a value.
    stride: Tensor  # [rows]: the steps in a bin

    @classmethod
    def empty(cls, like: Tensor) -> Curve:
        """For values like these `[rows, agents, n]`."""
        shape = len(like), 2 * like.shape[1] * like.shape[2], BINS
        stride = like.new_ones(len(like), dtype=torch.int64)
        return cls(like.new_zeros(shape, dtype=torch.float32), stride)

    def extended(self, values: Tensor, rows: Tensor, steps: Tensor) -> Curve:
        """Add the `values` of `rows`, whose episodes have had this many `steps` before."""
        sums, stride = self
        is_full = steps >= stride * BINS
        if not is_full.is_cpu or is_full.any():  # then neighbouring bins merge
            merged = torch.nn.functional.pad(sums[..., ::2] + sums[..., 1::2], (0, BINS // 2))
            sums, stride = merged.where(is_full.view(-1, 1, 1), sums), stride << is_full.long()
        point = values.flatten(1).float()
        counts = rows.unsqueeze(1) & (point * 0 == 0)  # only finite values
        point = torch.cat([point.where(counts, 0), counts], 1).unsqueeze(2)
        bins = (steps // stride).clamp_(max=BINS - 1).view(-1, 1, 1).expand_as(point)
        return Curve(sums.scatter_add(2, bins, point), stride)

    def restarted(self, rows: Tensor) -> Curve:
        return Curve(
            self.sums.masked_fill(rows.view(-1, 1, 1), 0), self.stride.masked_fill(rows, 1)
        )
