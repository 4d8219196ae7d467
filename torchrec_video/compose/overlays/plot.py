"""An entry's curve over the current episode, along the bottom of each tile."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from torchrec_video._checks import config_friendly, nested_key
from torchrec_video.compose.layout import GridLayout
from torchrec_video.compose.overlays.values import CURVE_BINS, FrameValues, over_tiles

_FEWEST_STEPS_ACROSS = 32
_AXIS_LEVEL = 150


@config_friendly
@dataclass(frozen=True)
class Plot:
    """Draws an entry's curve over the current episode.

    All tiles share one vertical scale, which covers zero and every value drawn so far.

    >>> overlays = [Plot(), Plot(("info", "speed"))]

    Args:
        key: An entry with one number for each env. `"reward"` is summed over agents.
    """

    key: str | tuple[str, ...] = "reward"

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", nested_key("A Plot's key", self.key))


class Curves:
    """Draws one `Plot` for a whole recording, and remembers its scale."""

    def __init__(self, plot: Plot, band: int) -> None:
        self._key = plot.key
        self._band = band  # counted from the bottom
        self._low = self._high = 0.0

    def draw(self, canvas: Tensor, layout: GridLayout, values: FrameValues, inset: int) -> None:
        place = layout.places[0]
        height, width = max(8, place.height // 5), place.width - 2 * inset
        top = place.height - (self._band + 1) * height
        if top < 0 or width < 2:
            return
        tiles = layout.tiles(canvas, place)
        band = tiles[..., top : top + height, :]
        band >>= 1
        samples, drawn = self._sample(values, width)
        thickness = max(1.2, place.height / 110)
        margin = min(height / 3, thickness / 2 + inset)
        scale = (height - 1 - margin - thickness) / ((self._high - self._low) or 1)
        zero = height - 1 - margin + self._low * scale

        # Each column is inked from its own height to its neighbour's, so steep parts stay joined.
        y = zero - samples * scale
        following = torch.cat([y[:, 1:], y[:, -1:]], 1)
        middle = ((y + following) / 2).unsqueeze(1)
        reach = torch.where(drawn, (y - following).abs() / 2 + (thickness + 1) / 2, 0).unsqueeze(1)
        rows = torch.arange(height, dtype=y.dtype, device=y.device).view(1, -1, 1)
        coverage = (rows - middle).abs_().neg_().add_(reach).clamp_(0, 1)
        ink = coverage.mul_(255).to(torch.uint8)
        ink[:, round(zero), ::2].clamp_(min=_AXIS_LEVEL)
        band[..., inset : inset + width].clamp_(min=over_tiles(ink, tiles))

    def _sample(self, values: FrameValues, width: int) -> tuple[Tensor, Tensor]:
        """Each cell's value under each pixel column, and whether its episode has got that far."""
        sums = values["curve", self._key]
        length, stride = values["step"].unsqueeze(1), values["stride"].unsqueeze(1)
        starts = torch.arange(CURVE_BINS, device=sums.device) * stride
        means = sums / (length - starts).clamp_(min=1).minimum(stride)
        self._low = min(self._low, float(means.min()))
        self._high = max(self._high, float(means.max()))

        last = ((length - 1) // stride).clamp_(min=0)
        across = torch.linspace(0, 1, width, dtype=sums.dtype, device=sums.device)
        # The axis doubles when it is full. One that stretched at every step would move the whole
        # curve in every frame, which is hard to read and costly to encode.
        position = across * (last + 1).clamp(min=_FEWEST_STEPS_ACROSS).log2().ceil().exp2()
        drawn = (position <= last + 0.5) & (length > 0)
        position = position.minimum(last)
        left = position.long()
        right = (left + 1).minimum(last)
        return means.gather(1, left).lerp(means.gather(1, right), position - left), drawn
