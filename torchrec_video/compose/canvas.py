"""Drawing batches of pictures into a canvas, in a number of ops that the batch does not change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torchrec_video.compose.colours import Palette
from torchrec_video.compose.layout import GridLayout, Size

# Converting takes float temporaries. Past this many values a batch goes in slices, so that
# thousands of large images on their way to a small canvas cannot exhaust the device.
_SLICE_VALUES = 2**27
_CPU_SLICE_VALUES = 2**19  # and on a CPU the temporaries then stay in its cache


class Picture(NamedTuple):
    """One view of one camera, for every chosen env."""

    images: Tensor  # [N, C, H, W] raw values, with any strides
    palette: Palette
    blend: bool = True
    flip: tuple[int, ...] = ()  # the dimensions to reverse


def is_interleaved(batches: Sequence[Tensor]) -> bool:
    """Whether most of the pixels lie channels last. Tiling is a plain copy if the canvas agrees."""
    largest = max(batches, key=Tensor.numel)
    return largest.shape[1] == 3 and largest.stride(1) == 1


def blank_canvas(size: tuple[int, int], interleaved: bool, device: torch.device) -> Tensor:
    """A black `[3, H, W]` uint8 canvas."""
    if interleaved:
        return torch.zeros(*size, 3, dtype=torch.uint8, device=device).permute(2, 0, 1)
    return torch.zeros(3, *size, dtype=torch.uint8, device=device)


def tile(canvas: Tensor, layout: GridLayout, pictures: Sequence[Picture]) -> None:
    """Convert, scale and tile each picture into its place. The rest of the canvas is untouched."""
    for picture, place in zip(pictures, layout.places, strict=True):
        size = place.height, place.width
        tiles, count = layout.tiles(canvas, place), _images_a_slice(picture, size)
        if picture.images.shape[0] <= count:
            _copy_to_tiles(tiles, _finish(picture, picture.images, size))
            continue
        rows = max(1, count // layout.columns)
        for top, part in enumerate(picture.images.split(rows * layout.columns)):
            pieces = [_finish(picture, piece, size) for piece in part.split(2 * count)]
            _copy_to_tiles(
                tiles[top * rows :], pieces[0] if len(pieces) == 1 else torch.cat(pieces)
            )


def paint_into(out: Tensor, picture: Picture) -> None:
    """Convert and scale a picture into uint8 `[N, 1 or 3, h, w]`."""
    images, size = picture.images, (out.shape[2], out.shape[3])
    count = _images_a_slice(picture, size)
    if images.shape[0] <= count:
        out.copy_(_finish(picture, images, size))
        return
    for part, place in zip(images.split(count), out.split(count), strict=True):
        place.copy_(_finish(picture, part, size))


def _images_a_slice(picture: Picture, size: tuple[int, int]) -> int:
    images = picture.images
    if type(picture.palette) is Palette and images.shape[2:] == size:
        return images.shape[0]  # a plain copy
    limit = min(_SLICE_VALUES, _CPU_SLICE_VALUES) if images.is_cpu else _SLICE_VALUES
    return max(1, limit * len(images) // images.numel())


def _finish(picture: Picture, images: Tensor, size: tuple[int, int]) -> Tensor:
    images = resize(picture.palette.paint(images), size, blend=picture.blend)
    return images.flip(picture.flip) if picture.flip else images


def _copy_to_tiles(tiles: Tensor, images: Tensor) -> None:
    """Copy `[N, 1 or 3, h, w]` images into `[rows, columns, 3, h, w]` tiles, row by row."""
    columns = tiles.shape[1]
    full_rows, rest = divmod(images.shape[0], columns)
    if rest:
        tiles.select(0, full_rows).narrow(0, 0, rest).copy_(
            images.narrow(0, full_rows * columns, rest)
        )
        images = images.narrow(0, 0, full_rows * columns)
    if full_rows:
        tiles = tiles if full_rows == tiles.shape[0] else tiles.narrow(0, 0, full_rows)
        tiles.copy_(images.view(full_rows, columns, *images.shape[1:]))


def resize(images: Tensor, size: Size, *, blend: bool = True) -> Tensor:
    """Scale `[N, C, H, W]` uint8 images: averaged where they shrink, sharp where they grow."""
    current = images.shape[-2], images.shape[-1]
    shrunk = min(size[0], current[0]), min(size[1], current[1])
    if blend and shrunk != current:
        images = _averaged(images.float(), shrunk).round_().to(torch.uint8)
    if images.shape[-2:] != size:
        images = functional.interpolate(images, size, mode="nearest-exact")
    return images


def _averaged(images: Tensor, size: Size) -> Tensor:
    if not images.is_mps:
        return functional.adaptive_avg_pool2d(images, size)
    return _averaged_by_products(images, size)  # MPS pools only by whole ratios


def _averaged_by_products(images: Tensor, size: Size) -> Tensor:
    rows, columns = (
        functional.adaptive_avg_pool1d(torch.eye(old, device="cpu"), new).to(images.device)
        for old, new in zip(images.shape[-2:], size, strict=True)
    )
    return rows.T @ images @ columns
