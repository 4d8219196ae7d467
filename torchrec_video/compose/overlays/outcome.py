"""A border on a tile whose episode has ended."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from torchrec_video.compose.layout import Place
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.layers import Tiles
from torchrec_video.compose.overlays.marks import FAILURE, SUCCESS, mark
from torchrec_video.stored.record import TERMINATED

# An outcome is 0 while an episode runs, else one of these or their sum.
LINGER_SECONDS = 0.5

# From Okabe and Ito's palette for colour-blind readers.
ORANGE = (230, 159, 0)
BLUE = (0, 114, 178)


@dataclass(frozen=True)
class Outcome:
    """Frames a tile when its episode ends: orange if terminated, blue if truncated.

    With `Recorder(success=)` it is green with a tick for a success, and red with a cross for a
    failure. In a grid the border stays for half a second of video.
    """


def border_width(scene: Place) -> int:
    return max(2, min(scene.height, scene.width) // 64)


def mark_side(scene: Place) -> int:
    """Of the square in the top right corner."""
    side = min(scene.height, scene.width)
    return min(side, max(13, round(1.3 * side**0.57)))


def paint_outcome(tiles: Tiles, scene: Place, values: FrameValues) -> None:
    cells = np.flatnonzero(values["outcome"])
    if not len(cells):
        return
    rows, columns = np.divmod(cells, tiles.shape[1])
    if "success" in values:
        kinds, palette = values["success"][cells].astype(bool).astype(int), (FAILURE, SUCCESS)
        side = mark_side(scene)
        tiles[rows, columns, :, :side, -side:] = _marks(side)[kinds]
    else:
        kinds, palette = values["outcome"][cells] & TERMINATED, (BLUE, ORANGE)
    colours, width = np.array(palette, np.uint8)[kinds, :, None, None], border_width(scene)
    for edge in slice(width), slice(-width, None):
        tiles[rows, columns, :, edge] = colours
    # Column by column, as NumPy is slow over many short rows.
    for x in (*range(scene.width)[:width], *range(scene.width)[-width:]):
        tiles[rows, columns, :, :, x] = colours[..., 0]


@functools.lru_cache(maxsize=16)
def _marks(side: int) -> np.ndarray:
    """`[2, 3, side, side]`: failure and success."""
    return np.stack([np.asarray(mark(x, side)) for x in (False, True)]).transpose(0, 3, 1, 2)
