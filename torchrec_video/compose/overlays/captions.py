"""Setting a `Text`'s captions: on a panel in the picture, or in a band outside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torchrec_video.compose.layout import Size
from torchrec_video.compose.overlays.font import Font, label_font
from torchrec_video.compose.overlays.layers import BACKING
from torchrec_video.compose.overlays.text import MAX_CHARACTERS, Text
from torchrec_video.compose.overlays.typeface import Files, default_file

# A band for captions that are not known yet holds about 100 letters.
_EMS_IN_A_BAND = 56
_BAND_LINES = 2, 4
_MOST_LINES_OF_FIXED_TEXT = 8


class Band(NamedTuple):
    text: Text
    font: Font
    lines: int
    height: int
    width: int


def font_files(texts: Sequence[Text], own: Text | None = None) -> Files:
    """A caption's `own` font comes first. Any `Text`'s font fills the gaps in the default one."""
    files = [own and own.font, default_file(), *(text.font for text in texts)]
    return tuple(dict.fromkeys(file for file in files if file))


def shown_captions(captions: np.ndarray | None) -> tuple[str, ...]:
    """One for each cell, or a single one if they are all the same."""
    texts = ("",) if captions is None else tuple(map(_as_text, captions.tolist()))
    return texts[:1] if len(set(texts)) == 1 else texts


@functools.lru_cache(maxsize=8)
def caption_layer(captions: tuple[str, ...], font: Font, width: int, most: int) -> np.ndarray:
    """Each caption on a panel of its own size, of at `most` so many lines."""
    panels = [_panel(caption, font, width, most) for caption in captions]
    height, width = (max(panel.shape[axis] for panel in panels) for axis in (0, 1))
    layer = np.zeros((len(panels), 1, height, width), np.uint8)
    for cell, panel in zip(layer, panels, strict=True):
        cell[0, : panel.shape[0], : panel.shape[1]] = panel
    return layer


@functools.lru_cache(maxsize=64)
def plan_bands(texts: tuple[Text, ...], scene: Size) -> list[Band]:
    """For pictures of this size. A band's height cannot depend on captions that come later."""
    bands = []
    for text in (text for text in texts if text.where != "inside"):
        font = label_font(*scene, font_files(texts, text))
        width = max(1, scene[1] - 2 * font.margin)
        if text.key is not None or callable(text.text):
            lines = int(np.clip(math.ceil(_EMS_IN_A_BAND * font.size / width), *_BAND_LINES))
        else:
            captions = {text.text} if isinstance(text.text, str) else set(text.text)
            counts = (len(_wrap(x, font, width, _MOST_LINES_OF_FIXED_TEXT)[0]) for x in captions)
            lines = max([1, *counts])
        height = lines * font.height + 2 * font.margin
        # An even height keeps the picture's edge on the edge of a video's colour samples.
        bands.append(Band(text, font, lines, height + height % 2, scene[1]))
    return bands


def band_heights(texts: tuple[Text, ...], scene: Size) -> tuple[int, int]:
    """Above and below."""
    bands = plan_bands(texts, scene) if texts else []
    above = sum(band.height for band in bands if band.text.where == "above")
    return above, sum(band.height for band in bands) - above


def band_layer(band: Band, captions: Sequence[str]) -> tuple[np.ndarray, bool]:
    """`[captions, 1, h, w]`, and whether any was cut short."""
    pictures, cuts = zip(*(_centred(caption, band) for caption in captions), strict=True)
    return np.stack(pictures)[:, None], any(cuts)


def _as_text(caption: object) -> str:
    if type(caption) is str:
        return caption[:MAX_CHARACTERS]
    if isinstance(caption, bytes):
        caption = caption.decode(errors="replace")
    return "" if caption is None else str(caption)[:MAX_CHARACTERS]


@functools.lru_cache(maxsize=256)
def _panel(caption: str, font: Font, width: int, most: int) -> np.ndarray:
    lines, _ = _wrap(caption, font, width - 2 * font.margin, most)
    return font.text_panel(lines)[0, 0] if lines else np.zeros((0, 0), np.uint8)


@functools.lru_cache(maxsize=256)
def _centred(caption: str, band: Band) -> tuple[np.ndarray, bool]:
    font = band.font
    lines, is_cut = _wrap(caption, font, max(1, band.width - 2 * font.margin), band.lines)
    picture = np.full((band.height, band.width), BACKING, np.uint8)
    for index, (line,) in enumerate(lines):
        top = (band.height - len(lines) * font.height) // 2 + index * font.height
        left = (band.width - line.shape[1]) // 2
        picture[top : top + font.height, left : left + line.shape[1]] = line
    return picture, is_cut


def _wrap(caption: str, font: Font, width: int, most: int) -> tuple[list[np.ndarray], bool]:
    """At `most` so many lines of `[1, h, w]`, and whether they end in an ellipsis for more."""
    lines: list[str] = []
    for rest in caption.strip().splitlines():
        rest = " ".join(rest.split())
        while rest and len(lines) <= most:
            end = font.fitting(rest, width) or 1
            if end < len(rest) and (space := rest.rfind(" ", 0, end + 1)) > 0:
                end = space
            lines.append(rest[:end])
            rest = rest[end:].lstrip()
    if is_cut := len(lines) > most:
        lines[most - 1 :] = [font.shortened(f"{lines[most - 1]}…", width)]
    return [font.pixels([font.set(line)])[..., :width] for line in lines], is_cut
