"""What a `Heatmap`'s colours mean, at the right edge of its picture."""

from __future__ import annotations

import numpy as np

from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import Tiles, stamp
from torchrec_video.compose.overlays.scale import end_text

_SMALLEST_TILE = 96
_SMALLEST_WITH_NUMBERS = 192
_WIDEST_NUMBER = "-0.000"


def paint_colour_bar(tiles: Tiles, maps: np.ndarray, colours: np.ndarray, font: Font) -> None:
    """`maps` is `[cells, height, width]`, and `colours` is `[3, levels]`, from cold to hot."""
    height, width = tiles.shape[3:]
    is_finite = np.isfinite(maps)
    if min(height, width) < _SMALLEST_TILE or not is_finite.any():
        return
    has_numbers = min(height, width) >= _SMALLEST_WITH_NUMBERS
    line, margin = font.height * has_numbers, max(1, font.leading)
    length, thickness = height // 4, max(3, font.size * 2 // 3)
    inner = font.width(font.set(_WIDEST_NUMBER)) if has_numbers else thickness
    layer = font.panel(len(maps), length + 2 * (line + margin), inner + 2 * margin, 3)
    levels = np.linspace(colours.shape[1] - 1, 0, length).round().astype(int)
    left = margin + (inner - thickness) // 2
    layer[:, :, margin + line :, left:][..., :length, :thickness] = colours[:, levels, None]
    if has_numbers:
        highs = np.where(is_finite, maps, -np.inf).max((1, 2))
        lows = np.where(is_finite, maps, np.inf).min((1, 2))
        for top, ends in (margin, highs), (margin + line + length, lows):
            texts = font.pixels([_centred(end, font, inner) for end in ends.tolist()])
            layer[:, :, top : top + line, margin : margin + inner] = texts[:, None]
    layer[~is_finite.any((1, 2))] = 0
    top, left = (height - layer.shape[2]) // 2, width - layer.shape[3] - font.size // 2
    stamp(tiles, len(maps), top, left, layer)


def _centred(number: float, font: Font, width: int) -> bytes:
    """With as many digits as fit."""
    forms = (end_text(number, digits) for digits in (3, 2, 1))
    text = next((x for x in map(font.set, forms) if font.width(x) <= width), b"")
    room = width - font.width(text)
    return font.gap(room // 2) + text + font.gap(room - room // 2)
