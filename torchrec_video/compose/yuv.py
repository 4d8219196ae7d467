"""RGB to YUV 4:2:0 in integer torch ops, on any device."""

from __future__ import annotations

import torch
from torch import Tensor

BLACK_LUMA = 16
_BAND_PIXELS = 2**17
# BT.601 in limited range, which is what the colour tags say. Luma in 256ths, chroma in 1024ths.
_LUMA = 66, 129, 25
_CHROMA = (-152, -298, 450), (450, -377, -73)


def to_yuv420(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """uint8 `[N, 3, h, w]`, padded with black to an even `size`, as I420 `[N, H * 3 // 2, W]`."""
    count, (height, width) = len(frames), size
    if frames.shape[2:] != size:
        margins = 0, width - frames.shape[3], 0, height - frames.shape[2]
        frames = torch.nn.functional.pad(frames, margins)
    out = frames.new_empty(count, height * width * 3 // 2)
    luma = out[:, : height * width].view(count, height, width)
    chroma = out[:, height * width :].view(count, 2, height // 2, width // 2)
    # On a CPU it goes in bands, whose temporaries stay in the cache and cause no page faults.
    rows = 2 * max(1, _BAND_PIXELS // (2 * count * width)) if frames.is_cpu else height
    for band in zip(
        frames.split(rows, 2), luma.split(rows, 1), chroma.split(rows // 2, 2), strict=True
    ):
        _convert(*band)
    return out.view(count, height * 3 // 2, width)


def _convert(frames: Tensor, luma: Tensor, chroma: Tensor) -> None:
    rgb = frames.to(torch.int16, memory_format=torch.contiguous_format)
    # The sum passes 2**15 and wraps, but the byte that the cast keeps is still right.
    luma.copy_(_weighted(rgb, _LUMA, 256 * BLACK_LUMA + 128).bitwise_right_shift_(8))
    # Seen as int32, two neighbours add in one op, and that is far quicker than a strided sum.
    pairs = rgb.view(torch.int32)
    pairs = pairs[:, :, ::2] + pairs[:, :, 1::2]
    sums = pairs.mul_(0x10001).bitwise_right_shift_(16)  # the upper half gets the sum of both
    for plane, weights in zip(chroma.unbind(1), _CHROMA, strict=True):
        plane.copy_(_weighted(sums, weights, (128 << 12) + 2048).bitwise_right_shift_(12))


def _weighted(rgb: Tensor, weights: tuple[int, int, int], offset: int) -> Tensor:
    red, green, blue = rgb.unbind(1)
    total = red * weights[0]
    return total.add_(green, alpha=weights[1]).add_(blue, alpha=weights[2]).add_(offset)
