"""Cropping and scaling batches of images."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]


def crop_centre(images: Tensor, size: Size) -> Tensor:
    for axis, side in zip((-2, -1), size, strict=True):
        images = images.narrow(axis, (images.shape[axis] - side) // 2, side)
    return images


def resize(images: Tensor, size: Size, *, blend: bool = True) -> Tensor:
    """Scale `[N, C, H, W]` uint8 images: averaged where they shrink, sharp where they grow."""
    current = images.shape[-2], images.shape[-1]
    shrunk = min(size[0], current[0]), min(size[1], current[1])
    if blend and shrunk != current:
        images = functional.adaptive_avg_pool2d(images.float(), shrunk).round_().to(torch.uint8)
    if images.shape[-2:] != size:
        images = functional.interpolate(images, size, mode="nearest-exact")
    return images
