"""Values as text on each tile."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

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
from torchrec_video.compose.overlays.font import Font, number_text

_LONG_NAMES = {"env": "env ", "episode": "episode ", "step": "step ", "return": "return "}
_SHORT_NAMES = {"env": "#", "episode": "ep ", "step": "t ", "return": "R "}
_EMS_FOR_LONG_NAMES = 15


class Label:
    """Writes values in the top left corner of each tile.

    >>> Label("camera", "episode", "action", ("info", "lives"))
    Label('camera', 'episode', 'action', ('info', 'lives'))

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


class LabelLines:
    """Sets the fields of all of a recorder's labels."""

    def __init__(self, labels: Sequence[Label]) -> None:
        self.fields = list(dict.fromkeys(field for label in labels for field in label.fields))
        self.overlay = Label(*self.fields)
        self.entries = [Entry(key, as_numbers) for key in self.fields if key not in LABEL_FIELDS]
        self._one_hot: dict[Entry, OneHot] = collections.defaultdict(OneHot)

    def lines(
        self, values: FrameValues, camera: str, is_first: bool, font: Font, width: int
    ) -> list[list[bytes]]:
        """For each cell. Each picture gets its camera's name, and the first one the rest."""
        words = self.words(values, camera, is_first, width >= _EMS_FOR_LONG_NAMES * font.size)
        gap = font.gap(font.size // 2 + font.width(font.margin))
        most = width * font.height - len(font.margin)

        def piece(word: str) -> bytes:
            if len(whole := font.set(word)) <= most:
                return whole
            # A number without its last digits would be another number, so its name gives way.
            name, _, number = word.rpartition(" ")
            name = font.shortened(name, width - font.width(font.set(f" {number}")))
            return font.set(f"{name} {number}".lstrip())

        return [font.wrap(map(piece, cell), width, gap) for cell in words]

    def words(
        self, values: FrameValues, camera: str, is_first: bool, is_wide: bool
    ) -> list[list[str]]:
        cells: list[list[str]] = [[] for _ in values["env"]]
        names: dict[Any, str] = _LONG_NAMES if is_wide else _SHORT_NAMES
        for field in self.fields:
            if field == "camera":
                for words in cells:
                    words.append(camera)
            elif is_first and not (field == "env" and values["env"][0] == NO_ENV):
                entry = Entry(field, as_numbers)
                name = names.get(field) or f"{entry.name} "
                numbers = values[field][:, None] if field in names else self._numbers(entry, values)
                for words, (first, *others) in zip(cells, numbers.tolist(), strict=True):
                    words += name + number_text(first), *map(number_text, others)
        return cells

    def _numbers(self, entry: Entry, values: FrameValues) -> Any:
        numbers = values.get(entry)
        if numbers is None:
            return np.full((len(values["env"]), 1), np.nan)
        if self._one_hot[entry].fits(numbers):
            return numbers @ np.arange(numbers.shape[2])
        return numbers.reshape(len(numbers), -1)
