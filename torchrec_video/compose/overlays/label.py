"""Values as text on each tile."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchrec_video._checks import nested_key
from torchrec_video.compose.overlays.entries import (
    LABEL_FIELDS,
    NO_ENV,
    Entry,
    FrameValues,
    OneHot,
    as_numbers,
)
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.readout import Readout

_LONG_NAMES = {"env": "env ", "episode": "episode ", "step": "step ", "return": "return "}
_SHORT_NAMES = {"env": "#", "episode": "ep ", "step": "t ", "return": "R "}
_EMS_FOR_LONG_NAMES = 18
# Room that is kept from the start, so that the panel seldom has to grow.
_USUAL_WIDTHS: dict[Any, str] = {"step": "000", "return": "-0.00"}


class Label:
    """Writes values in the top left corner of each tile.

    >>> Label("camera", "episode", "action", ("info", "lives"))
    Label('camera', 'episode', 'action', ('info', 'lives'))

    Narrow tiles shorten the names to `#`, `ep`, `t` and `R`, and cut a long name to keep its number
    whole. `"camera"` goes on every picture. Whole numbers show in full, and a field that has held a
    fraction keeps about three digits. Each number's place widens only when a value no longer fits.

    An entry has up to 64 numbers for an env. A one-hot vector shows as its index, and may be longer
    if it is int64 or bool. Once an entry has held any other vector, it shows all its numbers.

    Args:
        fields: `"env"`, `"camera"`, `"episode"`, `"step"` (within the episode), `"return"`, or the
            key of an entry with a number, a one-hot vector, or one of those for each agent. The
            default is env, step and return.
    """

    def __init__(self, *fields: str | tuple[str, ...]) -> None:
        keys = tuple(nested_key("A Label's field", field) for field in fields)
        self.fields = keys or ("env", "step", "return")

    def __repr__(self) -> str:
        return f"Label({', '.join(map(repr, self.fields))})"


class Word(NamedTuple):
    """A name and its value in each cell."""

    name: str
    values: tuple[str, ...]
    widest: str  # the value that it keeps room for


class LabelPanel:
    """Sets the fields of all of a recorder's labels, each in a place that holds still."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.fields = list(dict.fromkeys(field for label in labels for field in label.fields))
        self.overlay = Label(*self.fields)
        self.entries = [Entry(key, as_numbers) for key in self.fields if key not in LABEL_FIELDS]
        self._one_hot: dict[Entry, OneHot] = collections.defaultdict(OneHot)
        self._readouts: dict[Any, Readout] = {
            field: Readout(_USUAL_WIDTHS.get(field, "0")) for field in self.fields
        }

    def start_clip(self) -> None:
        for readout in self._readouts.values():
            readout.start_clip()

    def words(self, values: FrameValues, camera: str, is_first: bool, is_wide: bool) -> list[Word]:
        """Each picture gets its camera's name, and the first one the rest."""
        words, count = [], len(values["env"])
        names: dict[Any, str] = _LONG_NAMES if is_wide else _SHORT_NAMES
        for field in self.fields:
            if field == "camera":
                words.append(Word("", (camera,) * count, camera))
            elif is_first and not (field == "env" and values["env"][0] == NO_ENV):
                entry, readout = Entry(field, as_numbers), self._readouts[field]
                name = names.get(field) or f"{entry.name} "
                numbers = values[field][:, None] if field in names else self._numbers(entry, values)
                for index, column in enumerate(readout.columns(numbers)):
                    words.append(Word("" if index else name, tuple(column), readout.widest))
        return words

    def lines(
        self, values: FrameValues, camera: str, is_first: bool, font: Font, width: int
    ) -> list[np.ndarray]:
        """Each is `[cells, h, w]`, and no wider than `width`."""
        words = self.words(values, camera, is_first, width >= _EMS_FOR_LONG_NAMES * font.size)
        gap = font.size // 2 + font.leading
        lines: list[list[list[bytes]]] = []
        used = width
        for word in words:
            name, pieces = _set(word, font, width)
            needed = font.width(name + pieces[0])
            space = gap if name else gap // 2 + 1
            if used + space + needed > width:
                lines.append([])
                used = space = 0
            lines[-1] += [font.gap(space) + name] * len(pieces), pieces
            used += space + needed
        return [font.pixels(list(map(b"".join, zip(*line, strict=True)))) for line in lines]

    def _numbers(self, entry: Entry, values: FrameValues) -> np.ndarray:
        numbers = values.get(entry)
        if numbers is None:
            return np.full((len(values["env"]), 1), np.nan)
        if self._one_hot[entry].fits(numbers):
            return numbers @ np.arange(numbers.shape[2])
        return numbers.reshape(len(numbers), -1)


@functools.lru_cache(maxsize=16)  # such as the envs' numbers, which never change
def _set(word: Word, font: Font, width: int) -> tuple[bytes, list[bytes]]:
    """The name, and each cell's value at one width."""
    # Room for a sign keeps the digits in place when it comes and goes.
    sign = font.gap(font.width(font["-"])) if word.widest.startswith("-") else b""
    pieces = [_value(font, value, sign) for value in word.values]
    size = min(width * font.height, max(len(font.set(word.widest)), *map(len, pieces)))
    fill = font.gap(1)[:1]
    name = (
        font.dim(word.name.rstrip()) + font.gap(font.size // 4)
        if sign and word.name
        else font.dim(word.name)
    )
    room = width - size // font.height
    if font.width(name) > room:
        # A number without its last digits would be another number, so its name gives way.
        name = font.dim(font.shortened(word.name, room))
    return name, [piece.ljust(size, fill)[:size] for piece in pieces]


@functools.lru_cache(maxsize=4096)
def _value(font: Font, text: str, sign: bytes) -> bytes:
    return font.set(text) if text.startswith("-") else sign + font.set(text)
