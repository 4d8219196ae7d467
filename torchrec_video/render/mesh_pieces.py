"""Cutting shapes into small pieces, so that only those in view need to be drawn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from torchrec_video.simulators.shapes import Shape

MAX_TRIANGLES = 512
_LARGE = 2.0  # a triangle of this size would spoil the bounds of its small neighbours
_SMOOTH = 0.9  # the cosine up to which an edge is not shaded as one


class Piece(NamedTuple):
    shape: Shape
    triangles: np.ndarray
    normals: np.ndarray | None  # of the shape's points. The ground is shaded face by face
    low: np.ndarray  # the corners of its bounding box
    high: np.ndarray

    def corners(self) -> np.ndarray:
        return self.shape.points[self.triangles]

    def corner_normals(self) -> np.ndarray:
        flat = _face_normals(self.corners())[:, None].repeat(3, 1)
        if self.normals is None:
            return flat
        smooth = self.normals[self.triangles]
        return np.where((smooth * flat).sum(2, keepdims=True) > _SMOOTH, smooth, flat)


def pieces_of(shape: Shape) -> Iterator[Piece]:
    first, second, third = (shape.points[corner] for corner in shape.triangles.T)
    lows = np.minimum(np.minimum(first, second), third)
    highs = np.maximum(np.maximum(first, second), third)
    normals = None if shape.colour is None else _point_normals(shape)
    is_large = (highs - lows > _LARGE).any(1)
    for own in np.flatnonzero(is_large), np.flatnonzero(~is_large):
        for near in _neighbourhoods(own, np.ascontiguousarray(lows.T)):
            bounds = lows[near].min(0), highs[near].max(0)
            yield Piece(shape, shape.triangles[near], normals, *bounds)


def _neighbourhoods(indices: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
    """Halves them along their longest side until each part is small. `places` is `[3, T]`."""
    if len(indices) > MAX_TRIANGLES:
        sample = places[:, indices[:: len(indices) // 64]]
        along, half = places[np.ptp(sample, axis=1).argmax(), indices], len(indices) // 2
        ordered = indices[np.argpartition(along, half)]
        yield from _neighbourhoods(ordered[:half], places)
        yield from _neighbourhoods(ordered[half:], places)
    elif len(indices):
        yield indices


def _face_normals(corners: np.ndarray) -> np.ndarray:
    return _unit(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]))


def _point_normals(shape: Shape) -> np.ndarray:
    faces = _face_normals(shape.points[shape.triangles]).repeat(3, 0)
    sums = [np.bincount(shape.triangles.ravel(), axis, len(shape.points)) for axis in faces.T]
    return _unit(np.stack(sums, 1))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
