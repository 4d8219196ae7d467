"""Sharing a tile between overlays: text from the top, and panels in rows from the bottom."""

from __future__ import annotations

import functools
import math

from torchrec_video.compose.overlays.font import Font, label_font, panel_font
from torchrec_video.compose.overlays.layers import Area
from torchrec_video.compose.overlays.typeface import Files

_MAX_COLUMNS = 3
_EMS_FOR_A_PANEL = 7.5
_NARROWEST_PANEL = 20
_LOWEST_GRAPH = 7


def gap_between(font: Font) -> int:
    return max(1, font.leading)


def lines_in(area: Area, font: Font, later: int) -> int:
    """How many lines a panel of text can have. It leaves a line each for `later` ones if it can."""
    if area.width <= font.size + 2 * font.margin:
        return 0
    height = area.height - 2 * font.leading
    return max(height >= font.height, (height - later * _line_pitch(font)) // font.height)


@functools.lru_cache(maxsize=64)
def place_overlays(
    height: int, width: int, border: int, lines: int, widths: tuple[int, ...], files: Files
) -> tuple[Area, tuple[Area | None, ...]]:
    """An area for at least `lines` of text, and one for each panel that fits.

    A panel is a line for its title and a graph below, and would like to have its one of `widths`.
    """
    font, text_font = panel_font(height, width, files), label_font(height, width, files)
    gap, panels = gap_between(font), len(widths)
    inset = border + text_font.size // 2 * bool(text_font.leading)
    inner = width - 2 * inset
    room = height - 2 * inset - lines * _line_pitch(text_font) + gap
    title = font.height + 2 * font.leading + gap
    most_rows = max(0, room) // (title + _LOWEST_GRAPH)
    each = title + max(_LOWEST_GRAPH + 1, height // 9)
    # Panels get narrow before they cover more than a third of the picture.
    few_rows = min(most_rows, max(1, height // 3 // each))
    columns = max(1, min(panels, _MAX_COLUMNS, int(inner / (_EMS_FOR_A_PANEL * font.size))))
    while columns * few_rows < panels and inner // (columns + 1) >= _NARROWEST_PANEL:
        columns += 1
    count = min(panels, columns * most_rows) if inner >= _NARROWEST_PANEL else 0
    each = min(each, room // max(1, math.ceil(count / columns)))
    areas: list[Area | None] = []
    top = height - inset + gap
    for first in range(0, count, columns):
        row, top = widths[first : min(count, first + columns)], top - each
        share = (inner + gap) // len(row) - gap
        spare = sum(max(0, share - wanted) for wanted in row)
        wider = max(1, sum(wanted > share for wanted in row))
        row = tuple(min(wanted, share + spare // wider) for wanted in row)
        # The row is spread out to the corners, which leaves the middle of the picture clear.
        space = (inner - sum(row)) / max(1, len(row) - 1)
        for index, own in enumerate(row):
            left = inset + sum(row[:index]) + round(index * space)
            areas.append(Area(top, left, each - gap, own))
    return Area(inset, inset, top - gap - inset, inner), (*areas, *[None] * (panels - count))


def _line_pitch(font: Font) -> int:
    return font.height + 2 * font.leading + gap_between(font)
