"""An entry's curve over the current episode, along the bottom of each tile."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrec_video._checks import config_friendly, nested_key
from torchrec_video.compose.overlays.entries import Entry, FrameValues, OneHot, as_numbers
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import BACKING, Area, Tiles, stamp
from torchrec_video.compose.overlays.scale import Scale

_FEWEST_STEPS_ACROSS = 32
_AXIS_LEVEL = 150
_SUBPIXELS = 16
_NOWHERE = 2**13  # in subpixels, further than any row
# The light ones of Okabe and Ito's palette for colour-blind readers, and white.
_AGENT_COLOURS = np.array(
    [(86, 180, 233), (230, 159, 0), (0, 200, 145), (240, 228, 66), (230, 140, 190), (255,) * 3],
    np.uint16,
)


@config_friendly
@dataclass(frozen=True)
class Plot:
    """Draws an entry's curve over the current episode, under its name and its scale.

    All tiles share the scale, which covers zero and the values of the recent clips.

    >>> overlays = [Plot(), Plot("state_value")]

    Args:
        key: An entry with a number, a one-hot vector, or one of those for each agent.
            `"reward"` is summed over agents.
    """

    key: str | tuple[str, ...] = "reward"

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", nested_key("A Plot's key", self.key))


class PlotPanel:
    """Draws one `Plot` for a whole recording."""

    def __init__(self, plot: Plot) -> None:
        self.overlay = plot
        self.entry = Entry(plot.key, as_numbers)
        self.scale = Scale()
        self._one_hot = OneHot()

    def draw(self, tiles: Tiles, area: Area, font: Font, values: FrameValues) -> bool:
        """Returns whether there was room."""
        count, height = len(values["env"]), area.height - font.height
        graph = np.zeros((count, 1, height, area.width), np.uint8)
        thickness = max(1.2, font.size / 6)
        margin = min(height / 4, thickness / 2 + 0.4)  # for the line's dark edge
        bottom, span = height - 1 - margin, height - 1 - 2 * margin
        if self.entry in values:
            samples = self._samples(values, area.width)
            graph = _lines(bottom - span * self.scale.share(samples), height, thickness)
        axis = graph[:, :, round(bottom - span * float(self.scale.share(0)))]
        dots = np.resize(np.array([_AXIS_LEVEL, BACKING, 0, 0], np.uint8), area.width)
        np.maximum(axis, dots, out=axis)
        stamp(tiles, area.top + font.height, area.left, graph)
        title = font.layer([[self.scale.title(self.entry.name, font, area.width)]], area.width)
        stamp(tiles, area.top, area.left, title.repeat(count, 0))
        return True

    def _samples(self, values: FrameValues, width: int) -> np.ndarray:
        """`[cells, series, width]`: the value under each column of pixels, or NaN."""
        (sums, counts), newest = np.split(values["sums", self.entry], 2, 1), values[self.entry]
        means = sums / np.where(counts > 0, counts, np.float32(np.nan))
        if self._one_hot.fits(newest):
            choices = np.arange(newest.shape[2], dtype=np.float32)
            means = choices @ means.reshape(*newest.shape, -1)
            self.scale.cover(choices)
        self.scale.cover(means)

        # The axis doubles when it is full. One that stretched at every step would move the whole
        # curve in every frame, which is hard to read and costly to encode.
        last = means.shape[2] - 1
        steps = values["step"] - values["start", self.entry]
        bins = np.clip(steps / values["stride", self.entry], _FEWEST_STEPS_ACROSS, last + 1)
        across = np.exp2(np.ceil(np.log2(bins)))
        samples = np.empty((*means.shape[:2], width), np.float32)
        for length in set(across.tolist()):
            cells = across == length
            position = np.linspace(0, min(length, last), width, dtype=np.float32)
            left, chosen = position.astype(int), means[cells]
            before, after = chosen[..., left], chosen[..., np.minimum(left + 1, last)]
            nearest = chosen[..., position.round().astype(int)]
            between = before + (after - before) * (position - left.astype(np.float32))
            samples[cells] = np.where(np.isnan(between), nearest, between)
        return samples


def _lines(y: np.ndarray, height: int, thickness: float) -> np.ndarray:
    """A layer with a line at the heights `[cells, series, width]`, edged with dark."""
    # Each column is inked from its own height to its neighbour's, so steep parts stay joined.
    is_gap = np.isnan(y)
    top, bottom = (
        np.where(is_gap, n, y * _SUBPIXELS).astype(np.int16) for n in (_NOWHERE, -_NOWHERE)
    )
    top[..., 1:] = np.where(is_gap[..., 1:], _NOWHERE, np.minimum(top[..., 1:], top[..., :-1]))
    bottom[..., 1:] = np.maximum(bottom[..., 1:], bottom[..., :-1])
    rows = np.arange(height, dtype=np.int16)[:, None] * np.int16(_SUBPIXELS)
    reach = np.int16(round((thickness + 1) / 2 * _SUBPIXELS))
    inside = np.minimum(rows - (top - reach)[:, :, None], (bottom + reach)[:, :, None] - rows)
    near: Any = (inside > -_SUBPIXELS // 2).any(1, keepdims=True)
    edge = near.copy()
    edge[..., 1:] |= near[..., :-1]
    edge[..., :-1] |= near[..., 1:]
    ink = inside.clip(np.int16(0), np.int16(15)).astype(np.uint8) * np.uint8(17)
    if ink.shape[1] > 1:
        colours = np.resize(_AGENT_COLOURS, (ink.shape[1], 3))[..., None, None]
        coloured = np.zeros((len(ink), 3, *ink.shape[2:]), np.uint8)
        for series, colour in zip(ink.swapaxes(0, 1), colours, strict=True):
            own = series[:, None]
            np.copyto(coloured, (own * colour >> 8).astype(np.uint8), where=own > 64)
        ink = coloured
    return np.maximum(ink, edge.view(np.uint8))
