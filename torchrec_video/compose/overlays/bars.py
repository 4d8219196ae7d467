"""A vector as bars, along the bottom of each tile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from torchrec_video._checks import nested_key, one_of, plain
from torchrec_video.compose.camera import Key
from torchrec_video.compose.overlays.entries import Entry, FrameValues, Names, Numbers, as_vectors
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import AXIS, BACKING, WHERES
from torchrec_video.compose.overlays.scale import Scale

# From Okabe and Ito's palette for colour-blind readers. They differ in brightness too.
BAR = (60, 140, 210)
LARGEST = (240, 228, 66)
_EMS_ACROSS = 10
_EMS_FOR_A_BAR = 0.75


class Bars:
    """Draws a vector for each env, such as Q-values, probabilities or a continuous action.

    The largest is yellow. All tiles share one scale, which behaves like a `Plot`'s.

    >>> Bars("action_value", labels=["left", "right"])
    Bars('action_value', labels=('left', 'right'))

    Args:
        key: An entry with a vector for each env, or for each agent: up to 256 bars in all.
        labels: A name for each bar. The default is that of `Clip.labels()`. Where they do not fit
            under the bars, the title has that of the largest.
        where: `"inside"` the picture, or in a band `"above"` or `"below"` it.
    """

    where = "inside"  # of one that was pickled without it

    def __init__(
        self,
        key: str | tuple[str, ...],
        *,
        labels: Sequence[str] | None = None,
        where: str = "inside",
    ) -> None:
        one_of("The where of Bars", where, WHERES)
        self.key, self.where = nested_key("The key of Bars", key), where
        names = plain(labels)
        if not (names is None or (isinstance(names, list | tuple) and names)):
            raise TypeError(f"labels must be a list with a name for each bar, got {labels!r}.")
        self.labels = names and tuple(map(str, names))

    def __repr__(self) -> str:
        return f"Bars({self.key!r}{f', labels={self.labels}' if self.labels else ''})"

    def checked(self, key: Key, found: Numbers) -> Tensor:
        vectors = as_vectors(key, found)
        if self.labels and len(self.labels) != vectors.shape[2]:
            raise ValueError(f"its Bars has {len(self.labels)} labels, where each bar needs one")
        return vectors


class BarsPanel:
    """Draws one `Bars` for a whole recording."""

    def __init__(self, bars: Bars, names: Names) -> None:
        self.overlay, self._names = bars, names
        self.entry = Entry(bars.key, bars.checked)
        self.scale = Scale()

    def wanted_width(self, font: Font, values: FrameValues) -> int:
        _, agents, bars = self._vectors(values).shape
        pitch = max(round(_EMS_FOR_A_BAR * font.size), self._name_width(font, values))
        title = font.width(font.set(self.entry.name)) + 7 * font.size
        slots = agents * (bars + 1) - 1
        return max(_EMS_ACROSS * font.size, title, slots * pitch + 2 * font.margin)

    def layer(self, height: int, width: int, font: Font, values: FrameValues) -> np.ndarray | None:
        """None if the bars do not fit."""
        vectors, labels = self._vectors(values), self._labels(values)
        count, agents, bars = vectors.shape
        slots = agents * (bars + 1) - 1  # with an empty one between agents
        margin = font.margin if width - 2 * font.margin >= slots else 0
        inner = width - 2 * margin
        if not (pitch := inner // slots):
            return None
        # Names go under the bars if they fit. Else the title names each tile's largest.
        is_named = 0 < self._name_width(font, values) <= pitch and height >= 3.4 * font.height
        self.scale.cover(vectors)
        largest = np.where(np.isnan(vectors), -np.inf, vectors).argmax(2)

        layer = font.panel(count, height, width, 3)
        top = font.leading + font.height
        bottom = height - max(1, font.leading) - font.height * is_named
        titles = self._titles(vectors, largest, () if is_named else labels, font, inner)
        title = np.ascontiguousarray(font.pixels(titles))
        layer[:, :, font.leading : top, margin : margin + inner] = title[:, None]
        left = (width - slots * pitch) // 2
        graph = layer[..., left : left + slots * pitch]
        graph[:, :, top:bottom] = self._graph(vectors, largest, bottom - top, pitch)
        if is_named:
            names = map(font.dim, labels)
            centred = [font.gap((pitch - font.width(name)) // 2) + name for name in names]
            row = b"".join(name + font.gap(pitch - font.width(name)) for name in centred)
            graph[:, :, bottom : bottom + font.height] = font.pixels(
                [font.gap(pitch).join([row] * agents)]
            )
        return layer

    def _vectors(self, values: FrameValues) -> np.ndarray:
        if self.entry in values:
            return values[self.entry]
        names = self.overlay.labels or self._names.get(self.entry, ("?",))
        return np.full((len(values["env"]), 1, len(names)), np.nan)

    def _labels(self, values: FrameValues) -> tuple[str, ...]:
        names = self.overlay.labels or self._names.get(self.entry, ())
        return names if len(names) == self._vectors(values).shape[2] else ()

    def _name_width(self, font: Font, values: FrameValues) -> int:
        labels = self._labels(values)
        return max((font.width(font.set(label)) + font.size // 2 for label in labels), default=0)

    def _graph(
        self, vectors: np.ndarray, largest: np.ndarray, height: int, pitch: int
    ) -> np.ndarray:
        count, agents, bars = vectors.shape
        slots = np.full((count, agents, bars + 1), np.nan)
        slots[..., :bars] = vectors
        # Rows count from the top. A bar has at least the row of zero, so a small one still shows.
        zero = round((height - 1) * (1 - float(self.scale.share(0))))
        ends = np.rint((height - 1) * (1 - self.scale.share(slots.reshape(count, 1, -1))))
        rows = np.arange(height)[:, None]
        is_bar = (rows >= np.minimum(ends, zero)) & (rows <= np.maximum(ends, zero))
        is_largest = (np.arange(bars + 1) == largest[..., None]).reshape(count, 1, 1, -1)
        colours = np.where(is_largest, *np.array([LARGEST, BAR], np.uint8)[..., None, None])
        backing = np.full((height, 1), BACKING, np.uint8)
        backing[zero] = AXIS
        # A column for each slot and one for the space around bars, then spread over the pixels.
        narrow = np.where(is_bar[:, None], colours, backing)
        slot, within = np.divmod(np.arange((agents * (bars + 1) - 1) * pitch), pitch)
        space = max(pitch > 2, pitch // 3, pitch - height)
        is_space = (within < space // 2) | (within >= pitch - (space + 1) // 2)
        return narrow.take(np.where(is_space, bars, slot), 3)

    def _titles(
        self,
        vectors: np.ndarray,
        largest: np.ndarray,
        labels: Sequence[str],
        font: Font,
        width: int,
    ) -> list[bytes]:
        """One for all, or one for each cell that names its largest bar."""
        name = self.entry.name
        plain_title = self.scale.title(name, font, width)
        if not labels:
            return [plain_title]
        # The longest label decides, so that the name does not come and go.
        longest = " ".join([max(labels, key=len)] * vectors.shape[1])
        prefix = f"{name}: " * (font.width(font.set(f"{name}: {longest}")) <= width / 2)
        titles = {
            choice: self.scale.title(prefix + " ".join(labels[n] for n in choice), font, width)
            for choice in set(map(tuple, largest.tolist()))
        }
        is_absent = np.isnan(vectors).all((1, 2)).tolist()
        pairs = zip(largest.tolist(), is_absent, strict=True)
        return [plain_title if absent else titles[tuple(choice)] for choice, absent in pairs]
