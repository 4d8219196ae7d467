"""Text as pixels. A piece of text is bytes, column by column, so that joining pieces sets them."""

from __future__ import annotations

import functools
import math
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from torchrec_video.compose.overlays import typeface
from torchrec_video.compose.overlays.layers import BACKING, DIM, blank_panel

# Thin strokes come out gray at small sizes. A curve lifts them towards white.
_INK = bytes(round(BACKING + (255 - BACKING) * (level / 255) ** 0.8) for level in range(256))
_DIMMED = bytes(
    round(BACKING + (DIM - BACKING) * max(0, level - BACKING) / (255 - BACKING))
    for level in range(256)
)


class Font(dict[str, bytes]):
    """One size of type, as a mapping from characters that fills itself."""

    def __init__(self, size: int, files: typeface.Files) -> None:
        self.size, self.files = size, files
        self.height = round(size * 1.27)
        # The space between a panel's edge and what is on it: at the sides, and above and below.
        self.margin, self.leading = max(1, (size - 4) // 2), size // 5 * (size >= 10)

    # By identity, so that a font can be part of a cache's key.
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __missing__(self, character: str) -> bytes:
        self[character] = glyph = self._drawn(character)
        return glyph

    def set(self, text: str) -> bytes:
        if not text.isascii() and any(map(_depends_on_neighbours, text)):
            return self._drawn(text)
        return b"".join(map(self.__getitem__, text))

    def dim(self, text: str) -> bytes:
        """For names, so that the values stand out."""
        return self.set(text).translate(_DIMMED)

    def gap(self, pixels: int) -> bytes:
        return bytes([BACKING]) * (pixels * self.height)

    def width(self, piece: bytes) -> int:
        return len(piece) // self.height

    def fitting(self, text: str, width: int) -> int:
        """How many of the first characters fit."""
        low, high = 0, min(len(text), width)
        while low < high:
            middle = (low + high + 1) // 2
            fits = self.width(self.set(text[:middle])) <= width
            low, high = (middle, high) if fits else (low, middle - 1)
        return low

    def shortened(self, text: str, width: int) -> str:
        """All of `text`, or as much as fits before an ellipsis."""
        if self.width(self.set(text)) <= width:
            return text
        kept = text[: self.fitting(text, width - self.width(self["…"]))].rstrip()
        return kept and f"{kept}…"

    def pixels(self, pieces: Sequence[bytes]) -> np.ndarray:
        """`[pieces, h, w]`, of pieces that have one width."""
        columns = np.frombuffer(b"".join(pieces), np.uint8)
        return columns.reshape(len(pieces), self.width(pieces[0]), self.height).swapaxes(1, 2)

    def panel(self, count: int, height: int, width: int, channels: int = 1) -> np.ndarray:
        return blank_panel(count, channels, height, width, radius=self.leading and self.size // 4)

    def text_panel(self, lines: Sequence[np.ndarray]) -> np.ndarray:
        """A layer around lines of `[cells, h, w]`."""
        height = len(lines) * self.height + 2 * self.leading
        width = max(line.shape[2] for line in lines) + 2 * self.margin
        layer = self.panel(len(lines[0]), height, width)
        for index, line in enumerate(lines):
            top = self.leading + index * self.height
            layer[:, 0, top : top + self.height, self.margin : self.margin + line.shape[2]] = line
        return layer

    def _drawn(self, text: str) -> bytes:
        text = typeface.printable(text)
        face = typeface.load(typeface.file_for(text, self.files), self.size)
        image = Image.new("L", (max(2, round(face.getlength(text))), self.height))
        baseline = round(self.height / 2 + 0.34 * self.size)
        ImageDraw.Draw(image).text((0, baseline), text, 255, face, anchor="ls")
        return np.asarray(image).T.tobytes().translate(_INK)


def label_font(height: int, width: int, files: typeface.Files) -> Font:
    """For a picture of this size."""
    side = min(height, width)
    return _font(max(8, round(0.68 * math.sqrt(side)), side // 36), files)


def panel_font(height: int, width: int, files: typeface.Files) -> Font:
    size = round(0.85 * label_font(height, width, files).size)
    return _font(max(size, 7 if min(height, width) < 96 else 8), files)


@functools.lru_cache(maxsize=64)
def _font(size: int, files: typeface.Files) -> Font:
    return Font(size, files)


def _depends_on_neighbours(character: str) -> bool:
    """As a separate accent does, or a letter of a script that runs from the right."""
    is_mark = unicodedata.category(character).startswith("M")
    return is_mark or unicodedata.bidirectional(character) in ("R", "AL")
