"""An entry's values over each env's episode, in a fixed number of bins."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torchrec_video.compose.overlays.entries import Entry, FrameValues

BINS = 128


class Curve(NamedTuple):
    """Nothing is changed in place, so a frame keeps the curve that it was taken with."""

    sums: np.ndarray  # [envs, 2 * series, BINS]. The second half counts the steps that had a value.
    stride: np.ndarray  # the steps in a bin
    start: np.ndarray  # the episode's steps before the first bin

    @classmethod
    def empty(cls, like: np.ndarray, start: np.ndarray) -> Curve:
        """For values like these `[envs, agents, n]`."""
        sums = np.zeros((len(like), 2 * like[0].size, BINS), np.float32)
        return cls(sums, np.ones(len(like), int), start)

    def extended(self, values: np.ndarray, envs: np.ndarray, steps: np.ndarray) -> Curve:
        """Add the `values` of the mask `envs`, whose episodes have had this many `steps` before."""
        sums, stride, steps = self.sums.copy(), self.stride, steps - self.start
        if (is_full := steps >= stride * BINS).any():  # then neighbouring bins merge
            merged = sums[is_full, :, ::2] + sums[is_full, :, 1::2]
            sums[is_full], stride = (
                np.concatenate([merged, np.zeros_like(merged)], 2),
                stride << is_full,
            )
        point = values.reshape(len(values), -1).astype(np.float32)
        counts = envs[:, None] & np.isfinite(point)
        bins = np.minimum(steps // stride, BINS - 1)
        sums[np.arange(len(sums)), :, bins] += np.hstack([np.where(counts, point, 0), counts])
        return Curve(sums, stride, self.start)

    def as_values(self, entry: Entry) -> FrameValues:
        """Return its fields as a frame's values have them."""
        return {(name, entry): field for name, field in zip(self._fields, self, strict=True)}

    def restarted(self, envs: np.ndarray) -> Curve:
        sums = self.sums.copy()
        sums[envs] = 0
        return Curve(sums, np.where(envs, 1, self.stride), self.start * ~envs)
