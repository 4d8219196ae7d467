"""Playing a stored clip slower or faster: which moments it shows, and the words that say so."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor

from torchrec_video.compose.layout import GridLayout
from torchrec_video.compose.overlays.font import label_font
from torchrec_video.compose.overlays.layers import stamp
from torchrec_video.compose.overlays.outcome import mark_side
from torchrec_video.compose.overlays.typeface import default_file

T = TypeVar("T")
_ROUNDING = 1e-9


class Moment(NamedTuple):
    frame: int
    share: float = 0.0  # of the way to the next frame


def moments_at(speed: float, frames: int) -> list[Moment]:
    """One for each frame of the new video. The last is the clip's last, as that is the fall."""
    moments = []
    for index in range(max(1, round(frames / speed)) - 1):
        frame, share = divmod(min(index * speed + _ROUNDING, frames - 1), 1)
        moments.append(Moment(int(frame), share if share > 2 * _ROUNDING else 0.0))
    return [*moments, Moment(frames - 1)]


def held(by_frame: Iterable[T], moments: Sequence[Moment]) -> Iterator[T]:
    """For what has nothing between two frames."""
    position = 0
    for frame, item in enumerate(by_frame):
        while position < len(moments) and moments[position].frame == frame:
            position += 1
            yield item


def paint_speed(canvas: Tensor, layout: GridLayout, speed: float) -> None:
    """At the top right of the first cell, beside the place of `Outcome`'s mark."""
    scene = layout.scene
    font = label_font(scene.height, scene.width, (default_file(),))
    panel = font.text_panel([font.pixels([font.set(f"{speed:.3g}\N{MULTIPLICATION SIGN}")])])
    top = min(font.size // 2, max(0, scene.height - panel.shape[2]))
    left = max(0, scene.width - mark_side(scene) - font.size - panel.shape[3])
    fitting = panel[..., : scene.height, : scene.width]
    stamp(layout.tiles(canvas, scene).numpy(), 1, top, left, fitting)
