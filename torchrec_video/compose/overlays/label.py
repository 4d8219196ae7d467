"""Text on each tile."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from torchrec_video._checks import nested_key
from torchrec_video.compose.layout import GridLayout, Place
from torchrec_video.compose.overlays.values import FrameValues, over_tiles

_LONG_NAMES = {"env": "env ", "episode": "episode ", "step": "step ", "return": "return "}
_SHORT_NAMES = {"env": "#", "episode": "ep ", "step": "t ", "return": "R "}
_EMS_FOR_LONG_NAMES = 15
_PLATE_SHIFT = 2  # the scene behind the text keeps a quarter of its brightness


class Label:
    """Writes values in the top left corner of each tile.

    >>> Label("camera", "episode", "reward", ("info", "lives"))
    Label('camera', 'episode', 'reward', ('info', 'lives'))

    Args:
        fields: `"env"`, `"camera"`, `"episode"`, `"step"` (within the episode), `"return"`, or the
            key of any entry with one number for each env. The default is env, step and return.
    """

    def __init__(self, *fields: str | tuple[str, ...]) -> None:
        keys = tuple(nested_key("A Label's field", field) for field in fields)
        self.fields = keys or ("env", "step", "return")

    def __repr__(self) -> str:
        return f"Label({', '.join(map(repr, self.fields))})"


def draw_label(
    canvas: Tensor,
    layout: GridLayout,
    fields: Sequence[Any],
    cameras: Sequence[str],
    values: FrameValues,
    inset: int,
) -> None:
    """Each picture gets its camera's name. The env's values go on its first picture."""
    count = len(values["env"])
    for index, (place, camera) in enumerate(zip(layout.places, cameras, strict=True)):
        size = max(9, round(math.sqrt(min(place.height, place.width))), place.width // 28)
        names = _LONG_NAMES if place.width >= _EMS_FOR_LONG_NAMES * size else _SHORT_NAMES
        columns = [
            [camera] * count if field == "camera" else _texts(field, values, names)
            for field in fields
            if index == 0 or field == "camera"
        ]
        if columns and min(place.height, place.width) > 2 * inset + size:
            _stamp(
                layout.tiles(canvas, place), place, list(zip(*columns, strict=True)), size, inset
            )


def _texts(field: Any, values: FrameValues, names: dict[str, str]) -> list[str]:
    name = names.get(field) or f"{field if isinstance(field, str) else field[-1]} "
    column = values[field if field in names else ("entry", field)]
    return [name + _number(value) for value in column.tolist()]


def _number(value: float) -> str:
    """Whole numbers in full, others to about three digits.

    >>> [_number(x) for x in (12.0, -0.12345, 1234.56, 2.5e-5, math.nan)]
    ['12', '-0.12', '1235', '2.5e-05', '-']
    """
    if math.isnan(value):
        return "-"
    if abs(value) >= 1e7 or 0 < abs(value) < 0.01:
        return f"{value:.2g}"
    decimals = 0 if value == int(value) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value + 0:.{decimals}f}"


def _stamp(
    tiles: Tensor, place: Place, texts: list[tuple[str, ...]], size: int, inset: int
) -> None:
    """Set each tile's words in lines, then darken and ink all the tiles in two ops."""
    line, margin = _line_height(size), max(1, size // 5)
    width = place.width - 2 * inset
    lines = min(len(texts[0]), (place.height - 2 * inset) // line)
    ink = np.zeros((len(texts), lines * line, width), np.uint8)
    plate = np.zeros_like(ink)
    bottom = 0
    for cell, words in enumerate(texts):
        top, left = 0, 0
        for word in words:
            mask = _word(word, size)
            if left and left + mask.shape[1] + 2 * margin > width:
                top, left = top + line, 0
            if top >= lines * line:
                break
            mask = mask[:, : width - left - margin]
            right = left + margin + mask.shape[1]
            ink[cell, top : top + line, left + margin : right] = mask
            plate[cell, top : top + line, max(0, left - size) : right + margin] = _PLATE_SHIFT
            left, bottom = right + size // 2, max(bottom, top + line)
    region = tiles[..., inset : inset + bottom, inset : inset + width]
    region >>= over_tiles(torch.from_numpy(plate[:, :bottom]), tiles)
    region.clamp_(min=over_tiles(torch.from_numpy(ink[:, :bottom]), tiles))


def _line_height(size: int) -> int:
    return math.ceil(size * 1.2)


@functools.lru_cache(maxsize=2048)
def _word(text: str, size: int) -> np.ndarray:
    return np.concatenate([_glyph(character, size) for character in text or " "], axis=1)


@functools.lru_cache(maxsize=1024)
def _glyph(character: str, size: int) -> np.ndarray:
    font = ImageFont.load_default(size)
    character = character if character.isprintable() else " "
    advance = size / 3 if character == " " else font.getlength(character)
    image = Image.new("L", (max(2, round(advance)), _line_height(size)))
    ImageDraw.Draw(image).text((0, round(size * 0.92)), character, 255, font, anchor="ls")
    # Thin strokes come out gray at small sizes. A curve lifts them towards white.
    return np.asarray(image.point(lambda level: round(255 * (level / 255) ** 0.7)))
