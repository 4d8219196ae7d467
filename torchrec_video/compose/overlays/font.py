"""Text as pixels. A piece of text is bytes, column by column, so that joining pieces sets them."""

from __future__ import annotations

import functools
import math
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from torchrec_video.compose.overlays.layers import BACKING


class Font(dict[str, bytes]):
    """Pillow's built-in font, as a mapping from characters that fills itself."""

    def __init__(self, size: int, height: int) -> None:
        self.size, self.height = size, height
        self.margin = self.gap(max(1, size // 5))
        self._font = ImageFont.load_default(size)

    def __missing__(self, character: str) -> bytes:
        shown = without_accents(character) if character.isprintable() else " "
        advance = self.size / 3 if shown == " " else self._font.getlength(shown)
        image = Image.new("L", (max(2, round(advance)), self.height))
        baseline = round((self.height + 0.64 * self.size) / 2)
        ImageDraw.Draw(image).text((0, baseline), shown, 255, self._font, anchor="ls")
        # Thin strokes come out gray at small sizes. A curve lifts them towards white.
        image = image.point(lambda level: max(BACKING, round(255 * (level / 255) ** 0.7)))
        self[character] = glyph = np.asarray(image).T.tobytes()
        return glyph

    def set(self, text: str) -> bytes:
        return b"".join(map(self.__getitem__, text))

    def gap(self, pixels: int) -> bytes:
        return bytes([BACKING]) * (pixels * self.height)

    def width(self, piece: bytes) -> int:
        return len(piece) // self.height

    def padded(self, text: str) -> bytes:
        return self.margin + self.set(text) + self.margin

    def shortened(self, text: str, width: int) -> str:
        """As much of `text` as fits with its margins."""
        while text and self.width(self.padded(text)) > width:
            text = text[:-1]
        return text

    def wrap(self, pieces: Iterable[bytes], width: int, gap: bytes) -> list[bytes]:
        """Lines of as many pieces as fit."""
        lines: list[bytes] = []
        room = width * self.height - len(self.margin)
        for piece in pieces:
            if lines and len(lines[-1]) + len(gap) + len(piece) <= room:
                lines[-1] += gap + piece
            else:
                lines.append(self.margin + piece)
        return [line + self.margin for line in lines]

    def layer(self, cells: Sequence[Sequence[bytes]], width: int, max_lines: int = 1) -> np.ndarray:
        """`[cells, 1, h, w]` from each cell's lines, cut to `width`, and no larger than needed."""
        count = min(max_lines, max(map(len, cells)))
        size = min(width * self.height, max((len(x) for lines in cells for x in lines), default=0))
        blank = [b""] * count
        data = b"".join(
            [line[:size].ljust(size, b"\0") for lines in cells for line in [*lines, *blank][:count]]
        )
        width = size // self.height
        columns = np.frombuffer(data, np.uint8).reshape(len(cells), count, width, self.height)
        rows = np.ascontiguousarray(columns.transpose(0, 1, 3, 2))
        return rows.reshape(len(cells), 1, count * self.height, width)


@functools.lru_cache(maxsize=32)
def label_font(height: int, width: int) -> Font:
    """For a tile of this size."""
    size = max(9, round(math.sqrt(min(height, width))), width // 28)
    return Font(size, math.ceil(size * 1.2))


@functools.lru_cache(maxsize=32)
def panel_font(height: int, width: int) -> Font:
    size = max(8, round(0.75 * label_font(height, width).size))
    return Font(size, round(size * 1.1))


def without_accents(text: str) -> str:
    """The font has no accented letters, and would draw a box for each.

    >>> without_accents("früh, élan")
    'fruh, elan'
    """
    return "".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c))


def number_text(value: float) -> str:
    """Whole numbers in full, others to about three digits.

    >>> [number_text(x) for x in (12.0, -0.12345, 1234.56, 2.5e-5, math.nan)]
    ['12', '-0.12', '1235', '2.5e-05', '-']
    """
    size = abs(value)
    if size >= 1e7 or 0 < size < 0.01:
        return f"{value:.2g}"
    if math.isnan(value):
        return "-"
    decimals = 0 if size >= 100 or value == int(value) else 1 if size >= 10 else 2
    return f"{value + 0:.{decimals}f}"
