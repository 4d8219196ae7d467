"""Putting what an overlay drew onto the tiles.

A layer is uint8 `[cells, 1 or 3, h, w]`. Where it is 0 the scene shows. Elsewhere the scene is
darkened and takes the layer's level, so 1 is a dark backing that makes ink legible on any scene.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BACKING = 1
_DARKEST_SCENE = 48  # the most that shows through a backing

Tiles = np.ndarray  # one picture of every cell: a `[rows, columns, 3, h, w]` view of the canvas


class Area(NamedTuple):
    """A rectangle in a tile."""

    top: int
    left: int
    height: int
    width: int


def stamp(tiles: Tiles, top: int, left: int, layer: np.ndarray) -> None:
    region = tiles[..., top : top + layer.shape[2], left : left + layer.shape[3]]
    ceiling = (layer[:, :1] == 0).view(np.uint8) * np.uint8(255) | np.uint8(_DARKEST_SCENE)
    for cells, part in _occupied(region, len(layer)):
        np.minimum(part, ceiling[cells].reshape(*part.shape[:2], *ceiling.shape[1:]), out=part)
        np.maximum(part, layer[cells].reshape(*part.shape[:2], *layer.shape[1:]), out=part)


def read_cells(tiles: Tiles, count: int) -> np.ndarray:
    """A copy of the first `count` tiles, as `[count, 3, h, w]`."""
    copy = np.empty((count, *tiles.shape[2:]), np.uint8)
    for cells, part in _occupied(tiles, count):
        copy[cells].reshape(part.shape)[...] = part
    return copy


def write_cells(tiles: Tiles, pictures: np.ndarray) -> None:
    for cells, part in _occupied(tiles, len(pictures)):
        part[...] = pictures[cells].reshape(part.shape)


def _occupied(tiles: Tiles, count: int) -> Iterator[tuple[slice, Tiles]]:
    """The full rows, and then the cells of a last row that has spare ones."""
    rows, rest = divmod(count, tiles.shape[1])
    if rows:
        yield slice(count - rest), tiles[:rows]
    if rest:
        yield slice(count - rest, count), tiles[rows : rows + 1, :rest]
