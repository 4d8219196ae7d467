"""An entry's curve over the current episode, along the bottom of each tile."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from torchrec_video._checks import config_friendly, nested_key, one_of
from torchrec_video.compose.overlays.entries import Entry, FrameValues, Names, OneHot, as_numbers
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import AXIS, BACKING, WHERES
from torchrec_video.compose.overlays.legend import LINE_COLOURS, legend
from torchrec_video.compose.overlays.scale import Scale

_FEWEST_STEPS_ACROSS = 32
_EMS_ACROSS = 10
_SUBPIXELS = 16
_NOWHERE = 2**13  # in subpixels, further than any row
_LEGENDS_SHARE = 0.5  # of the panel's width, at most


@config_friendly
@dataclass(frozen=True)
class Plot:
    """Draws an entry's curve over the current episode, under its name and its scale.

    All tiles share the scale, which covers zero and the values of the recent clips. So it holds
    still, and recovers from a wild value a few clips later. A small tile writes it as `-1:1`, and
    a panel that is too narrow shows only the name. The time axis starts at 32 steps and doubles
    when it is full. Past 128 steps, a point is the mean of several.

    >>> overlays = [Plot(), Plot("state_value"), Plot("terms/reward", where="below")]

    Args:
        key: An entry with a number, a one-hot vector, or one of those for each agent.
            `"reward"` is summed over agents. A mapping has a line for each entry, and a legend,
            whose last line counts the names that do not fit.
        where: `"inside"` the picture, or in a band `"above"` or `"below"` it.
    """

    key: str | tuple[str, ...] = "reward"
    _: KW_ONLY
    where: str = field(default="inside", repr=False)

    def __post_init__(self) -> None:
        one_of("A Plot's where", self.where, WHERES)
        object.__setattr__(self, "key", nested_key("A Plot's key", self.key))


class PlotPanel:
    """Draws one `Plot` for a whole recording."""

    def __init__(self, plot: Plot, names: Names) -> None:
        self.overlay, self._names = plot, names
        self.entry = Entry(plot.key, as_numbers)
        self.scale = Scale()
        self._one_hot = OneHot()

    def wanted_width(self, font: Font, values: FrameValues) -> int:
        own = max(_EMS_ACROSS * font.size, font.width(font.set(self.entry.name)) + 7 * font.size)
        return 3 * own if self._line_names(values) else own

    def layer(self, height: int, width: int, font: Font, values: FrameValues) -> np.ndarray | None:
        inner, top = width - 2 * font.margin, font.leading + font.height
        key = np.zeros((3, 0, 0), np.uint8)
        if names := self._line_names(values):
            key = legend(names, font, height - 2 * font.leading, int(_LEGENDS_SHARE * inner))
            inner -= key.shape[2]
        rows = height - top - max(1, font.leading)
        thickness = max(1.1, font.size / 7)
        bottom, span = rows - 0.5 - thickness / 2, rows - thickness
        graph = np.zeros((1, 1, rows, inner), np.uint8)
        if self.entry in values:
            samples = self._samples(values, inner)
            shares = self.scale.share(samples).astype(np.float32)
            graph = _lines(bottom - span * shares, rows, thickness, bool(names))
        ground = np.full((rows, inner), BACKING, np.uint8)
        ground[round(bottom - span * float(self.scale.share(0)))] = AXIS
        layer = font.panel(len(graph), height, width, 3 if names else graph.shape[1])
        if key.size:
            layer[:, :, font.leading :, font.margin + inner :][
                ..., : key.shape[1], : key.shape[2]
            ] = key
        content = layer[..., font.margin : font.margin + inner]
        title = self.scale.title(self.entry.name, font, inner)
        content[:, :, font.leading : top] = np.ascontiguousarray(font.pixels([title]))
        content[:, :, top : top + rows] = np.maximum(graph, ground, out=graph)
        return layer

    def _line_names(self, values: FrameValues) -> tuple[str, ...]:
        """Unless the entry is a choice, whose one line is its index."""
        names, newest = self._names.get(self.entry, ()), values.get(self.entry)
        if newest is None or len(names) != newest[0].size or self._one_hot.fits(newest):
            return ()
        return names

    def _samples(self, values: FrameValues, width: int) -> np.ndarray:
        """`[cells, series, width]`: the value under each column of pixels, or NaN."""
        both, newest = values["sums", self.entry], values[self.entry]
        series = both.shape[1] // 2
        means = both[:, :series] / both[:, series:]  # NaN in a bin that had no value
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
            left, right, nearest, share = _columns(length, last, width)
            chosen = means[cells]
            before = chosen.take(left, 2)
            between = before + (chosen.take(right, 2) - before) * share
            samples[cells] = np.where(np.isnan(between), chosen.take(nearest, 2), between)
        return samples


@functools.lru_cache(maxsize=64)
def _columns(length: float, last: int, width: int) -> tuple[np.ndarray, ...]:
    """For each column of pixels: the bins on either side, the nearer one, and how far between."""
    position = np.linspace(0, min(length, last), width, dtype=np.float32)
    left = position.astype(int)
    return left, np.minimum(left + 1, last), position.round().astype(int), position % 1


def _lines(y: np.ndarray, height: int, thickness: float, is_coloured: bool) -> np.ndarray:
    """`[cells, 1 or 3, height, width]`, with a line at the heights `[cells, series, width]`."""
    # Each column is inked from its own height to its neighbour's, so steep parts stay joined.
    is_gap = np.isnan(y)
    top, bottom = (
        np.where(is_gap, n, y * _SUBPIXELS).astype(np.int16) for n in (_NOWHERE, -_NOWHERE)
    )
    top[..., 1:] = np.where(is_gap[..., 1:], _NOWHERE, np.minimum(top[..., 1:], top[..., :-1]))
    bottom[..., 1:] = np.maximum(bottom[..., 1:], bottom[..., :-1])
    # Rows come first, so that NumPy's inner loops are long.
    rows = np.arange(height, dtype=np.int16).reshape(-1, 1, 1, 1) * np.int16(_SUBPIXELS)
    reach = np.int16(round((thickness + 1) / 2 * _SUBPIXELS))
    inside = rows - (top - reach)
    np.minimum(inside, (bottom + reach) - rows, out=inside)
    levels = inside.clip(np.int16(0), np.int16(15), out=inside).astype(np.uint8)
    levels *= np.uint8(17)
    ink = np.ascontiguousarray(levels.transpose(1, 2, 0, 3))
    if ink.shape[1] > 1 or is_coloured:
        colours = np.resize(LINE_COLOURS, (ink.shape[1], 3))[..., None, None]
        coloured = np.zeros((len(ink), 3, *ink.shape[2:]), np.uint8)
        for series, colour in zip(ink.swapaxes(0, 1), colours, strict=True):
            own = series[:, None]
            np.copyto(coloured, (own * colour >> 8).astype(np.uint8), where=own > 64)
        ink = coloured
    return ink
