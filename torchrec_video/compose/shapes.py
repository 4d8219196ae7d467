"""Finding the images in a tensor: which dimensions are rows, columns, channels and views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchrec_video.threads.foreign_arrays import borrow

_COLOUR_CHANNELS = (1, 3, 4)


def to_device(rows: Sequence[int], device: torch.device) -> Tensor:
    """Indices on a device, without waiting for the work that is queued there."""
    # Only CUDA has read a temporary by the time that this returns.
    return torch.from_numpy(np.array(rows, np.int64)).to(device, non_blocking=device.type == "cuda")


def can_share(array: np.ndarray) -> bool:
    """Say whether it is contiguous and writable, so that a tensor can use its memory as it is."""
    # NumPy calls a flipped axis of length 1 contiguous, but torch refuses its stride.
    return array.flags.carray and min(array.strides, default=0) >= 0


def as_tensor(image: Any) -> Tensor:
    """Turn any array or a Pillow image into a tensor on its device, sharing memory if torch can."""
    if isinstance(image, Tensor):
        return image.detach() if image.requires_grad else image
    if type(image) is np.ndarray and can_share(image) and image.dtype.kind in "biuf":
        return torch.from_numpy(image)
    if isinstance(image, Image.Image) and image.mode not in ("I", "I;16", "F"):
        image = image.convert("RGB")
    is_foreign = hasattr(image, "__dlpack__") and not isinstance(image, np.ndarray)
    if is_foreign and (tensor := borrow(image)) is not None:
        return tensor
    if isinstance(image, list | tuple) and image and isinstance(image[0], Tensor):
        return torch.stack(list(image)).detach()
    array = np.asarray(image)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"Expected an image of real numbers, got {type(image).__name__}.")
    # torch takes neither flipped nor read-only arrays, and OpenGL renderers return both.
    if not array.flags.writeable or any(stride < 0 for stride in array.strides):
        array = array.copy()
    return torch.from_numpy(array)


def stack_numbers(column: Tensor | list[Any] | None) -> Tensor:
    """A tensor from an item for each env, with NaN for an env that has `None`."""
    try:
        if isinstance(column, list):
            items = [None if item is None else as_tensor(item) for item in column]
            gap = torch.full_like(
                next(x for x in items if x is not None), torch.nan, dtype=torch.float32
            )
            column = torch.stack([gap if item is None else item for item in items])
    except (TypeError, RuntimeError, StopIteration):
        column = None
    if not isinstance(column, Tensor) or column.is_complex() or not column.numel():
        raise ValueError("it holds no numbers of one shape. For words, use Text")
    return column


def as_views(
    batch: Tensor,
    key: Any,
    kind: str = "rgb",
    channels: str | None = None,
    stack: int | None = None,
) -> Tensor:
    """View `[envs, *anything]` as `[envs, views, C, H, W]`, without alpha or older stacked frames.

    >>> as_views(torch.zeros(5, 2, 48, 64, 4), "pixels").shape
    torch.Size([5, 2, 3, 48, 64])
    """
    shape = list(batch.shape[1:])
    if len(shape) < 2 or 0 in shape or batch.is_complex():
        raise ValueError(
            f"{key!r} is no image: each env has a {batch.dtype} entry of shape {shape}, and an "
            "image is [H, W], [H, W, C] or [C, H, W]. Point in_keys= at the pixels, or pass "
            "render=True."
        )
    counts = {"rgb": _COLOUR_CHANNELS, "depth": (1,), "segmentation": (1, 2)}[kind]
    if stack is not None and stack > 1:
        batch, channels = _newest(batch, key, counts, channels, stack)
    if batch.ndim == 3:
        axis = None
    elif channels is not None:
        axis = -3 if channels == "first" else -1
        if batch.shape[axis] not in counts:
            raise ValueError(
                f"{key!r} has shape {shape}, so channels={channels!r} gives {batch.shape[axis]} "
                f"channels where {kind} has {_either(counts)}. Change channels=, or pass "
                "stack=n for n stacked frames."
            )
    elif kind == "rgb":
        axis = _colour_axis(list(batch.shape[1:]), key)
    else:
        axis = _value_axis(list(batch.shape[1:]), key, kind, counts)

    if axis is None:
        batch = batch.unsqueeze(-3)
    elif axis == -1:
        batch = batch.movedim(-1, -3)
    if batch.shape[-3] == 4:
        batch = batch.narrow(-3, 0, 3)
    return batch.unsqueeze(1) if batch.ndim == 4 else batch.flatten(1, -4)


def _colour_axis(shape: list[int], key: Any) -> int | None:
    first, middle, last = shape[-3:]
    if first == last == 3:
        raise ValueError(
            f"{key!r} has shape {shape}, which could be [C, H, W] or [H, W, C]. Pass "
            f"Camera({key!r}, channels='first') or channels='last'."
        )
    if last == 3:
        return -1
    if first in (1, 3):
        return -3
    if last in (1, 4):
        return -1
    if first == 4:
        raise ValueError(
            f"{key!r} has shape {shape}, which could be RGBA or four stacked frames. Pass "
            f"Camera({key!r}, channels='first') for RGBA, or Camera({key!r}, stack=4)."
        )
    if first < min(middle, last) and first % 3:
        return None
    raise ValueError(
        f"{key!r} has shape {shape}, with no dimension of 1, 3 or 4 channels. For n stacked "
        f"frames pass Camera({key!r}, stack=n). For gray views add a channel dimension."
    )


def _value_axis(shape: list[int], key: Any, kind: str, counts: tuple[int, ...]) -> int | None:
    if shape[-1] in counts:
        return -1
    if shape[-3] == 1:
        return -3
    if shape[-1] > 4:
        return None
    raise ValueError(
        f"{key!r} has shape {shape}, but a {kind} image has one value for each pixel. Use "
        f"Camera({key!r}) for colours, or stack=n for n stacked frames."
    )


def _newest(
    batch: Tensor, key: Any, counts: tuple[int, ...], channels: str | None, stack: int
) -> tuple[Tensor, str | None]:
    """Keep the last of `stack` frames, and say where its channels are if that is now known."""
    shape = list(batch.shape[1:])
    if len(shape) >= 3:
        sides = [
            (side, axis)
            for side, axis in (("first", -3), ("last", -1))
            if channels in (None, side) and shape[axis] in [stack * count for count in counts]
        ]
        has_channels = shape[-1] in counts or shape[-3] in counts
        if len(shape) >= 4 and shape[-4] == stack and has_channels:
            return batch.select(-4, -1), channels
        if len(sides) == 2 and shape[-3] == shape[-1]:
            raise ValueError(
                f"{key!r} has shape {shape}, so its frames could be stacked at either end. Pass "
                "channels='first' or channels='last' with stack=."
            )
        if sides:
            side, axis = min(sides, key=lambda found: shape[found[1]])
            count = shape[axis] // stack
            return batch.narrow(axis, shape[axis] - count, count), side
    raise ValueError(
        f"{key!r} has shape {shape}, which is not {stack} stacked frames of {_either(counts)} "
        "channels. Set stack= to the number of frames."
    )


def _either(counts: tuple[int, ...]) -> str:
    return " or ".join(map(str, counts))
