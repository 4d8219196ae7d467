"""A border on a tile whose episode has ended."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from torchrec_video.compose.layout import GridLayout
from torchrec_video.compose.overlays.layers import Tiles

# An outcome is 0 while an episode runs, else one of these or their sum.
TERMINATED = 1
TRUNCATED = 2
LINGER_SECONDS = 0.5

# From Okabe and Ito's palette for colour-blind readers.
ORANGE = (230, 159, 0)
BLUE = (0, 114, 178)


@dataclass(frozen=True)
class Outcome:
    """Frames a tile when its episode ends: orange if terminated, blue if truncated.

    In a grid the border stays for half a second of video.
    """


def border_width(layout: GridLayout) -> int:
    return max(2, min(layout.cell.height, layout.cell.width) // 32)


def draw_outcome(tiles: Tiles, width: int, outcome: np.ndarray) -> None:
    cells = np.flatnonzero(outcome)
    colours = np.array([BLUE, ORANGE], np.uint8)[outcome[cells] & TERMINATED, :, None, None]
    rows, columns = np.divmod(cells, tiles.shape[1])
    for edge in (slice(width), slice(-width, None)) if len(cells) else ():
        tiles[rows, columns, :, edge] = colours
        tiles[rows, columns, :, :, edge] = colours
