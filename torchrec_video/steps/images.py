"""Batches of images from what renderers and non-tensor entries hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from torchrec_video.compose.camera import NamedCameras, holds_states
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.states import unpack_states

# Images by their path in a mapping of cameras. A lone image has the empty path.
Images = dict[tuple[str, ...], Tensor]
STATES = "states"  # as the `channels` of `unpack`, this says that the output holds states
_CHANNEL_COUNTS = frozenset({1, 3, 4})  # gray, RGB and RGBA
_GENESIS_KINDS = "rgb", "depth", "segmentation", "normal"


def unpack(
    output: object, batch_size: Sequence[int], rows: Sequence[int], channels: str | None = "last"
) -> Images:
    """Take `rows` of an image, a batch, a list for each env, or a mapping of any of those.

    Each result is `[rows, ...]`, or `[1, ...]` where one image stands for the whole batch.
    `channels` says whether `[3, H, W]` from three envs is one image ("first") or a gray one for
    each ("last"). If it is `None`, that shape is an error.
    """
    if channels == STATES:
        return unpack_states(output, batch_size, rows)
    if output is None:
        return {}
    if is_genesis_render(output) and batch_size:
        return unpack(genesis_cameras(output), batch_size, rows, channels)
    if isinstance(output, list | tuple):
        return _unpack_list(output, batch_size, rows, channels)
    if isinstance(output, Mapping):
        if channels is None and any(_is_batch(value, batch_size) for value in output.values()):
            channels = "last"
        images = {}
        for name, value in output.items():
            for path, batch in unpack(value, batch_size, rows, channels).items():
                images[(str(name), *path)] = batch
        return images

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
    may_be_batch = tensor.ndim > 3 or (tensor.ndim == 3 and tensor.shape[-1] not in _CHANNEL_COUNTS)
    if may_be_batch:
        for leading in (tuple(batch_size), (math.prod(batch_size),)):
            if leading and tensor.shape[: len(leading)] == leading:
                return {(): Selection(leading, rows)(tensor)}
    return {(): tensor.unsqueeze(0)}


def _unpack_list(
    items: Sequence[object], batch_size: Sequence[int], rows: Sequence[int], channels: str | None
) -> Images:
    """Take `rows` of a list that has an item for each env, or else one for each camera."""
    if batch_size and not any(_is_batch(item, batch_size) for item in items):
        if len(items) == batch_size[0]:
            inner_size = batch_size[1:]
            envs_per_item = math.prod(inner_size)
            parts = []
            for row in rows:
                index, inner_row = divmod(row, envs_per_item)
                parts.append(unpack(items[index], inner_size, [inner_row]))
            return concatenate(parts)
        if len(items) == math.prod(batch_size):
            return unpack(items, [len(items)], rows)
    cameras = {f"camera_{index}": image for index, image in enumerate(items)}
    return unpack(cameras, batch_size, rows, channels)


def is_genesis_render(output: object) -> TypeGuard[tuple[object, ...]]:
    """Say whether it is like Genesis's `(rgb, None, None, None)`, with an item for each kind."""
    if not isinstance(output, tuple) or len(output) != len(_GENESIS_KINDS):
        return False
    return any(item is None for item in output)


def genesis_cameras(output: Sequence[object]) -> object:
    """Return the images of a Genesis render by their kinds, or its only one without a name."""
    pairs = zip(_GENESIS_KINDS, output, strict=True)
    cameras = {kind: item for kind, item in pairs if item is not None}
    if len(cameras) > 1:
        return cameras
    return next(iter(cameras.values()), None)


def _is_batch(item: object, batch_size: Sequence[int]) -> bool:
    """Say whether a list's item has an image for every env, which makes the list one of cameras."""
    shape = tuple(getattr(item, "shape", ()))
    count = math.prod(batch_size)
    if len(batch_size) > 1:
        return len(shape) >= len(batch_size) + 3 and shape[: len(batch_size)] == tuple(batch_size)
    if len(shape) == 3:  # a batch of gray images, unless it can be one image with channels
        may_have_channels = shape[0] in _CHANNEL_COUNTS or shape[-1] in _CHANNEL_COUNTS
        return shape[0] == count and not may_have_channels
    return len(shape) == 4 and shape[0] == count and count > 1


def channels_of(cameras: NamedCameras) -> str | None:
    """Return the `channels` for `unpack`, from the first camera that tells."""
    if holds_states(cameras):
        return STATES
    for _, camera in cameras:
        if camera.kind != "rgb":  # depth and ids are never colour images
            return "last"
        if camera.channels:
            return camera.channels
    return None


def concatenate(parts: Sequence[Images]) -> Images:
    """Join envs' images. Smaller ones sit top left on black."""
    if any(part.keys() != parts[0].keys() for part in parts):
        raise ValueError(
            f"The sub-envs render different cameras: {[list(part) for part in parts]}. Give them "
            "all the same render mode, or choose like ones with envs=."
        )
    return {path: join([part[path] for part in parts]) for path in parts[0]}


def concatenate_renders(outputs: Iterable[object]) -> Images:
    """Join one render of each env. Each is copied at once, as a renderer may reuse its buffer."""
    return concatenate([concatenate([unpack(output, (), [0])]) for output in outputs])


def join(batches: list[Tensor]) -> Tensor:
    """Concatenate batches of images into a new one, padded with black to the largest size."""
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
