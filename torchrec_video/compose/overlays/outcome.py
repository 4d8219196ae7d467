"""A border on a tile whose episode has ended."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from torchrec_video.compose.layout import GridLayout
from torchrec_video.step import TERMINATED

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


def draw_outcome(canvas: Tensor, layout: GridLayout, outcome: Tensor) -> None:
    cells = outcome.nonzero().flatten()
    if not len(cells):
        return
    palette = torch.tensor([BLUE, ORANGE], dtype=torch.uint8, device=outcome.device)
    colours = palette[outcome[cells] & TERMINATED].view(-1, 3, 1, 1).to(canvas.device)
    rows, columns = cells // layout.columns, cells % layout.columns
    tiles, width = layout.tiles(canvas, layout.cell), border_width(layout)
    for edge in (slice(width), slice(-width, None)):
        tiles[rows, columns, :, edge] = colours
        tiles[rows, columns, :, :, edge] = colours
