"""The colours of a plot's lines, and their names beside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import BACKING

# First the light ones of Okabe and Ito's palette for colour-blind readers, and white.
LINE_COLOURS = np.array(
    [
        *((86, 180, 233), (230, 159, 0), (0, 200, 145), (240, 228, 66), (230, 140, 190)),
        *((255, 255, 255), (245, 80, 70), (140, 120, 255), (150, 230, 80), (170, 125, 85)),
        *((120, 255, 240), (230, 60, 220), (50, 105, 225), (255, 205, 170), (140, 150, 160)),
        (40, 140, 60),
    ],
    np.uint16,
)


@functools.lru_cache(maxsize=16)
def legend(names: Sequence[str], font: Font, height: int, most_width: int) -> np.ndarray:
    """`[3, height, width]`, in columns. A last line counts the names that do not fit."""
    rows, key = max(1, height // font.height), font.size
    longest = max(font.width(font.set(name)) for name in names)
    columns = max(1, min(math.ceil(len(names) / rows), most_width // (key + 6 * font.size)))
    pitch = min(most_width // columns, longest + key + font.size)
    room = pitch - key - font.size * 3 // 4
    if room < min(longest, font.size) or height < font.height:
        return np.zeros((3, height, 0), np.uint8)
    shown = len(names) if len(names) <= rows * columns else rows * columns - 1
    lines = [*names[:shown], f"+{len(names) - shown}"][: min(len(names), rows * columns)]
    rows = math.ceil(len(lines) / columns)
    picture = np.full((3, height, columns * pitch), BACKING, np.uint8)
    for index, line in enumerate(lines):
        top, left = index % rows * font.height, index // rows * pitch + font.size // 2
        cell = picture[:, top : top + font.height, left:]
        text = font.pixels([font.set(font.shortened(line, room))])[0]
        cell[:, :, key + font.size // 4 :][..., : text.shape[1]] = text
        if index < shown:
            middle, half = font.height // 2, max(1, font.size // 8)
            colour = LINE_COLOURS[index % len(LINE_COLOURS)]
            cell[:, middle - half : middle + half, :key] = colour[:, None, None]
    return picture
