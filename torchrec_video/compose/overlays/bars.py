"""A vector as bars, along the bottom of each tile."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from torchrec_video._checks import nested_key, plain
from torchrec_video.compose.camera import Key
from torchrec_video.compose.overlays.entries import Entry, FrameValues, Numbers, as_vectors
from torchrec_video.compose.overlays.font import Font
from torchrec_video.compose.overlays.layers import BACKING, Area, Tiles, stamp
from torchrec_video.compose.overlays.scale import Scale

# From Okabe and Ito's palette for colour-blind readers. They differ in brightness too.
BAR = (60, 140, 210)
LARGEST = (240, 228, 66)
_AXIS_LEVEL = 130
_EMS_FOR_A_BAR = 1.5


class Bars:
    """Draws a vector for each env, such as Q-values, probabilities or a continuous action.

    The largest is yellow. All tiles share one scale, which behaves like a `Plot`'s.

    >>> Bars("action_value", labels=["left", "right"])
    Bars('action_value', labels=('left', 'right'))

    Args:
        key: An entry with a vector for each env, or for each agent.
        labels: A name for each bar.
    """

    def __init__(self, key: str | tuple[str, ...], *, labels: Sequence[str] | None = None) -> None:
        self.key = nested_key("The key of Bars", key)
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

    def __init__(self, bars: Bars) -> None:
        self.overlay = bars
        self.entry = Entry(bars.key, bars.checked)
        self.scale = Scale()

    def draw(self, tiles: Tiles, area: Area, font: Font, values: FrameValues) -> bool:
        """Returns whether there was room."""
        count, labels = len(values["env"]), self.overlay.labels or ()
        vectors = values.get(self.entry, np.full((count, 1, len(labels) or 1), np.nan))
        _, agents, bars = vectors.shape
        names = [font.set(label) for label in labels]
        slots = agents * (bars + 1) - 1  # with an empty one between agents
        pitch = area.width // slots
        if not pitch:
            return False
        # Names go under the bars if they fit. Else the title names each tile's largest.
        needed = max(map(font.width, names), default=0) + font.size // 2
        is_named = bool(names) and needed <= pitch and area.height >= 3.4 * font.height
        pitch = min(pitch, max(round(_EMS_FOR_A_BAR * font.size), needed * is_named))
        self.scale.cover(vectors)
        largest = np.where(np.isnan(vectors), -np.inf, vectors).argmax(2)

        top, height = area.top + font.height, area.height - font.height * (1 + is_named)
        stamp(tiles, top, area.left, self._graph(vectors, largest, height, pitch))
        if is_named:
            centred = [font.gap((pitch - font.width(name)) // 2) + name for name in names]
            row = b"".join(name + font.gap(pitch - font.width(name)) for name in centred)
            layer = font.layer([[font.gap(pitch).join([row] * agents)]], area.width)
            stamp(tiles, top + height, area.left, layer.repeat(count, 0))
        titles = self._titles(vectors, largest, () if is_named else labels, font, area.width)
        stamp(tiles, area.top, area.left, font.layer([[title] for title in titles], area.width))
        return True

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
        backing[zero] = _AXIS_LEVEL
        # A column for each slot and one for the space around bars, then spread over the pixels.
        narrow = np.where(is_bar[:, None], colours, backing)
        slot, within = np.divmod(np.arange((agents * (bars + 1) - 1) * pitch), pitch)
        space = max(pitch > 2, pitch // 4)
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
        """The name and the scale. Where bars have no names below, the largest's name leads."""
        plain_title = self.scale.title(self.entry.name, font, width)
        if not labels:
            return [plain_title] * len(vectors)
        titles: dict[tuple[int, ...], bytes] = {}
        for choice in set(map(tuple, largest.tolist())):
            chosen = " ".join(labels[index] for index in choice)
            titles[choice] = font.padded(f"{chosen}  ") + plain_title
            if font.width(titles[choice]) > width:
                titles[choice] = self.scale.title(chosen, font, width)
        is_absent = np.isnan(vectors).all((1, 2)).tolist()
        pairs = zip(largest.tolist(), is_absent, strict=True)
        return [plain_title if absent else titles[tuple(choice)] for choice, absent in pairs]
