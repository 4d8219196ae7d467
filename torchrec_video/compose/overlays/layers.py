"""The panels that overlays draw on, and putting them onto the tiles.

A layer is uint8 `[cells, 1 or 3, h, w]`, and the scene shows where it is 0. Panels are opaque:
a scene that moved behind small type would make it hard to read, and costly to encode.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Gray levels: a panel, the line of zero, and names. Values are white.
BACKING, AXIS, DIM = 32, 96, 184

WHERES = "inside", "above", "below"  # the picture

Tiles = np.ndarray  # one picture of every cell: a `[rows, columns, 3, h, w]` view of the canvas


class Area(NamedTuple):
    """A rectangle in a tile."""

    top: int
    left: int
    height: int
    width: int


def blank_panel(count: int, channels: int, height: int, width: int, radius: int) -> np.ndarray:
    """A layer with rounded corners."""
    panel = np.empty((count, channels, height, width), np.uint8)
    panel[...] = _rounded_backing(height, width, radius)
    return panel


@functools.lru_cache(maxsize=256)
def _rounded_backing(height: int, width: int, radius: int) -> np.ndarray:
    y, x = (
        np.maximum(0, radius - 0.5 - np.minimum(np.arange(side), np.arange(side)[::-1]))
        for side in (height, width)
    )
    return np.where(np.hypot(y[:, None], x) <= radius, BACKING, 0).astype(np.uint8)


def stamp(tiles: Tiles, count: int, top: int, left: int, layer: np.ndarray) -> None:
    """On the first `count` tiles. A layer of one cell goes on them all."""
    region = tiles[..., top : top + layer.shape[2], left : left + layer.shape[3]]
    if not layer.all():
        scene = read_cells(region, count)
        scene *= (layer == 0).view(np.uint8)
        layer = np.maximum(scene, layer, out=scene)
    write_cells(region, np.broadcast_to(layer, (count, *layer.shape[1:])))


def read_cells(tiles: Tiles, count: int) -> np.ndarray:
    """A copy of the first `count` tiles, as `[count, 3, h, w]`."""
    copy = np.empty((count, *tiles.shape[2:]), np.uint8)
    for cells, part in _occupied(tiles, count):
        copy[cells].reshape(part.shape)[...] = part
    return copy


def write_cells(tiles: Tiles, pictures: np.ndarray) -> None:
    for cells, part in _occupied(tiles, len(pictures)):
        part[...] = pictures[cells].reshape(*part.shape[:2], *pictures.shape[1:])


def _occupied(tiles: Tiles, count: int) -> Iterator[tuple[slice, Tiles]]:
    """The full rows, and then the cells of a last row that has spare ones."""
    rows, rest = divmod(count, tiles.shape[1])
    if rows:
        yield slice(count - rest), tiles[:rows]
    if rest:
        yield slice(count - rest, count), tiles[rows : rows + 1, :rest]
