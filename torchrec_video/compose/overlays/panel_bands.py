"""A band outside the picture for each `Plot` or `Bars` that asks for one."""

from __future__ import annotations

from collections.abc import Sequence

from torchrec_video.compose.layout import Size

_SHARE = 0.26  # of the picture's shorter side
_LOWEST = 32


def panel_band_height(scene: Size) -> int:
    """An even one keeps the picture's edge on the edge of a video's colour samples."""
    return max(_LOWEST, 2 * round(_SHARE * min(scene) / 2))


def panel_band_heights(wheres: Sequence[str], scene: Size) -> tuple[int, int]:
    """Above and below."""
    height = panel_band_height(scene)
    return wheres.count("above") * height, wheres.count("below") * height
