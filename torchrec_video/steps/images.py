"""Batches of images from what renderers and non-tensor entries hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchrec_video.compose.camera import NamedCameras, holds_states
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.states import unpack_states

# Images by their path in a mapping of cameras. A lone image has the empty path.
Images = dict[tuple[str, ...], Tensor]
STATES = "states"  # in the place of `channels`


def unpack(
    output: Any, batch_size: Sequence[int], rows: Sequence[int], channels: str | None = "last"
) -> Images:
    """Take `rows` of an image, a batch, a list for each env, or a mapping of any of those.

    Each result is `[rows, ...]`, or `[1, ...]` where one image stands for the whole batch.
    `channels` says whether `[3, H, W]` from three envs is one image or a gray one for each.
    """
    if channels == STATES:
        return unpack_states(output, batch_size, rows)
    if output is None:
        return {}
    if has_gaps(output) and batch_size:
        return unpack(as_cameras(output), batch_size, rows, channels)
    is_list = isinstance(output, list | tuple)
    if is_list and batch_size and not any(_is_batch(item, batch_size) for item in output):
        if len(output) == batch_size[0]:
            inner = math.prod(batch_size[1:])
            parts = [unpack(output[r // inner], batch_size[1:], [r % inner]) for r in rows]
            return concatenate(parts)
        if len(output) == math.prod(batch_size):
            return unpack(output, [len(output)], rows)
    if is_list:
        output = {f"camera_{index}": image for index, image in enumerate(output)}
    if isinstance(output, Mapping):
        has_batch = any(_is_batch(value, batch_size) for value in output.values())
        return {
            (str(name), *path): images
            for name, value in output.items()
            for path, images in unpack(
                value, batch_size, rows, channels or ("last" if has_batch else None)
            ).items()
        }
    tensor = as_tensor(output)
    if tensor.ndim == 3 and len(tensor) == math.prod(batch_size) == 3 and tensor.shape[-1] > 4:
        if channels is None:
            raise ValueError(
                f"Three envs gave the shape {list(tensor.shape)}, which could be one colour image "
                "or a gray one for each. Pass in_keys=Camera('pixels', channels='first') for one "
                "image, or channels='last' for three."
            )
        if channels == "first":
            return {(): tensor.unsqueeze(0)}
    if tensor.ndim > 3 or (tensor.ndim == 3 and tensor.shape[-1] not in (1, 3, 4)):
        for leading in (tuple(batch_size), (math.prod(batch_size),)):
            if leading and tensor.shape[: len(leading)] == leading:
                return {(): Selection(leading, rows)(tensor)}
    return {(): tensor.unsqueeze(0)}


def has_gaps(output: Any) -> bool:
    """Whether it is like Genesis's `(rgb, None, None, None)`, which has an item for each kind."""
    is_tuple = isinstance(output, tuple) and len(output) == 4
    return is_tuple and any(item is None for item in output)


def as_cameras(output: Sequence[Any]) -> Any:
    names = "rgb", "depth", "segmentation", "normal"
    found = {name: item for name, item in zip(names, output, strict=True) if item is not None}
    return next(iter(found.values()), None) if len(found) < 2 else found


def _is_batch(item: Any, batch_size: Sequence[int]) -> bool:
    """Whether a list's item has an image for every env, which makes the list one of cameras."""
    shape, count = tuple(getattr(item, "shape", ())), math.prod(batch_size)
    if len(batch_size) > 1:
        return len(shape) >= len(batch_size) + 3 and shape[: len(batch_size)] == tuple(batch_size)
    if len(shape) == 3:  # of gray images, unless it can be one image with channels
        return shape[0] == count and not {shape[0], shape[-1]} & {1, 3, 4}
    return len(shape) == 4 and shape[0] == count > 1


def channels_of(cameras: NamedCameras) -> str | None:
    """What the user's cameras say for `unpack`. Depth and ids are never colour images."""
    if holds_states(cameras):
        return STATES
    said = (camera.channels if camera.kind == "rgb" else "last" for _, camera in cameras)
    return next(filter(None, said), None)


def concatenate(parts: Sequence[Images]) -> Images:
    """Join envs' images. Smaller ones sit top left on black."""
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError(
            f"The sub-envs render different cameras: {[list(part) for part in parts]}. Give them "
            "all the same render mode, or choose like ones with envs=."
        )
    return {path: join([part[path] for part in parts]) for path in parts[0]}


def concatenate_renders(outputs: Iterable[Any]) -> Images:
    """Join one render of each env. Each is copied at once, as a renderer may reuse its buffer."""
    return concatenate([concatenate([unpack(output, (), [0])]) for output in outputs])


def join(batches: list[Tensor]) -> Tensor:
    shapes = {batch.shape[1:] for batch in batches}
    if len(shapes) == 1:
        return torch.cat(batches)
    if len({len(shape) for shape in shapes}) > 1:
        raise ValueError(
            f"The sub-envs' images have the shapes {sorted(map(list, shapes))}. Give them the "
            "same channels, or choose like ones with envs=."
        )
    largest = [max(sides) for sides in zip(*shapes, strict=True)]
    padded = [batch.new_zeros(len(batch), *largest) for batch in batches]
    for room, batch in zip(padded, batches, strict=True):
        room[tuple(map(slice, batch.shape))] = batch
    return torch.cat(padded)
