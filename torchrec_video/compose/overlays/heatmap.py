"""A map blended over a picture."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch

from torchrec_video._checks import config_friendly, nested_key
from torchrec_video.compose.camera import Shown, key_parts
from torchrec_video.compose.overlays.entries import Entry, as_maps
from torchrec_video.compose.overlays.layers import Tiles

# From cold to hot: red, green, blue, and how much of the scene is covered.
_STOPS = np.array([(150, 0, 200, 0), (220, 20, 120, 0.4), (255, 90, 0, 0.6), (255, 230, 0, 0.7)])
_RAMP = np.array([np.interp(np.linspace(0, 3, 256), range(4), stop) for stop in _STOPS.T])
# For each level, in 256ths: the three colours to add, and the share of the scene to keep.
_BLEND = np.array([*(_RAMP[:3] * _RAMP[3] * 256), (1 - _RAMP[3]) * 256]).astype(np.uint16)
_GRAY = 96  # the scene that the colour bar supposes
BAR_COLOURS = (_RAMP[:3] * _RAMP[3] + _GRAY * (1 - _RAMP[3])).round().astype(np.uint8)
_BAND_VALUES = 2**17  # so that the temporaries stay in the cache


@config_friendly
@dataclass(frozen=True)
class Heatmap:
    """Blends a map, such as attention or saliency, over the picture that it describes.

    Each map goes from clear at its lowest value, through red, to yellow at its highest, as a
    colour bar says. It covers the picture as it is shown after `crop`, and is flipped with it. With
    an `Event`, the history keeps each step's map, so a large map adds to its memory.

    >>> attention = Heatmap("attention", camera="wrist")

    Args:
        key: An entry with a `[height, width]` map of any size for each env. Dimensions before
            those, such as attention heads, are averaged, unless there is one map for each view.
            So is a last dimension of 3. A square map may be flattened. `[heads, patches]` counts as
            flattened maps if `patches` is a square from 25 up, and over four times `heads`.
            Otherwise reshape it to `[heads, height, width]`.
        camera: The name of the camera to draw on. The default is the first.
    """

    key: str | tuple[str, ...]
    _: KW_ONLY
    camera: str | tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", nested_key("A Heatmap's key", self.key))
        if self.camera is not None:
            object.__setattr__(self, "camera", nested_key("A Heatmap's camera", self.camera))

    @property
    def entry(self) -> Entry:
        return Entry(self.key, as_maps)

    def pictures(self, shown: Sequence[Shown]) -> list[Shown]:
        """Those of a recorder's pictures that it may draw on: one, or each view of a camera."""
        if self.camera is None:
            return [picture for picture in shown if picture.camera == shown[0].camera]
        name = "_".join(key_parts(self.camera))
        named = [picture for picture in shown if name in (picture.name, picture.camera)]
        if named := named or [picture for picture in shown if picture.key == self.camera]:
            return named
        raise ValueError(
            f"A Heatmap is for the camera {self.camera!r}, but the cameras are "
            f"{[picture.name for picture in shown]}. Pass one of those as camera=."
        )


def paint_heatmap(tiles: Tiles, maps: np.ndarray, flip: tuple[int, ...]) -> None:
    """`maps` is `[cells, height, width]`. Each of its values covers a block of pixels."""
    rows, columns, _, height, width = tiles.shape
    levels = np.zeros((rows * columns, *np.minimum(maps.shape[1:], (height, width))), np.uint8)
    levels[: len(maps)] = np.flip(_levels(maps, levels.shape[1:]), flip)
    levels = levels.reshape(rows, columns, *levels.shape[1:]).swapaxes(1, 2)
    # [4, rows, the map's rows, columns, width]
    blend = _BLEND.take(levels, 1).take(_spread(levels.shape[3], width), 4)
    scene = tiles.transpose(2, 0, 3, 1, 4)
    tops = np.searchsorted(_spread(levels.shape[1], height), range(levels.shape[1] + 1)).tolist()
    for index, (top, bottom) in enumerate(itertools.pairwise(tops)):
        step = max(1, _BAND_VALUES // (3 * (bottom - top) * columns * width))
        for row in range(0, rows, step):
            band = scene[:, row : row + step, top:bottom]
            part = blend[:, row : row + step, index, None]
            mixed = band.astype(np.uint16)
            mixed *= part[3]
            mixed += part[:3]
            mixed >>= 8
            band[...] = mixed


def _levels(maps: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """From 0 at each map's lowest finite value to 255 at its highest."""
    is_finite = np.isfinite(maps)
    low = np.where(is_finite, maps, np.inf).min((1, 2), keepdims=True)
    heat = np.where(is_finite, maps - np.where(np.isfinite(low), low, 0), 0)
    if heat.shape[1:] != size:  # a lone hot value must not get lost
        heat = torch.nn.functional.adaptive_max_pool2d(torch.from_numpy(heat), size).numpy()
    high = heat.max((1, 2), keepdims=True)
    return (heat / np.where(high > 0, high, 1) * 255).astype(np.uint8)


def _spread(count: int, pixels: int) -> np.ndarray:
    """Which of `count` values is at the centre of each pixel."""
    return (2 * np.arange(pixels) + 1) * count // (2 * pixels)
