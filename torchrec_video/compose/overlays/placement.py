"""Sharing a tile between overlays: text from the top, and panels in rows from the bottom."""

from __future__ import annotations

import functools
import math

from torchrec_video.compose.overlays.font import label_font, panel_font
from torchrec_video.compose.overlays.layers import Area

_MAX_COLUMNS = 3
_EMS_FOR_A_PANEL = 7.5
_NARROWEST_PANEL = 20
_LOWEST_GRAPH = 7


@functools.lru_cache(maxsize=64)
def place_overlays(
    height: int, width: int, inset: int, lines: int, panels: int
) -> tuple[Area, tuple[Area, ...]]:
    """An area for at least `lines` of text, and one for each of as many `panels` as fit.

    A panel is a line for its title and a graph below. `inset` leaves room for a border.
    """
    font, gap = panel_font(height, width), max(1, width // 64)
    inner = width - 2 * inset
    room = height - 2 * inset - lines * label_font(height, width).height
    most_rows = max(0, room) // (font.height + _LOWEST_GRAPH)
    columns = max(1, min(panels, _MAX_COLUMNS, int(inner / (_EMS_FOR_A_PANEL * font.size))))
    while columns * most_rows < panels and inner // (columns + 1) >= _NARROWEST_PANEL:
        columns += 1
    count = min(panels, columns * most_rows) if inner >= _NARROWEST_PANEL else 0
    rows = math.ceil(count / columns)
    each = min(font.height + max(_LOWEST_GRAPH, height // 7), room // max(1, rows))
    areas, top = [], height - inset
    for first in range(0, count, columns):
        across, top = min(columns, count - first), top - each
        pitch = (inner + gap) // across
        areas += [Area(top, inset + n * pitch, each, pitch - gap) for n in range(across)]
    return Area(inset, inset, top - inset, inner), tuple(areas)
