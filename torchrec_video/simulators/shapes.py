"""A scene as plain triangles on free-standing bodies, for a simulator that is not MuJoCo.

Its file needs neither that simulator nor one version of MuJoCo.
"""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Two further values of `Shape.body`, for what stands still.
WORLD, ENV_ORIGIN = -1, -2
Colour = tuple[float, float, float, float]  # sRGB and opacity


class Shape(NamedTuple):
    """Attributes:
    points: `[P, 3]` float32, in the frame of its body.
    triangles: `[T, 3]` int32, anticlockwise from outside.
    colour: `None` for the ground, which is drawn with squares, so that motion shows.
    body: Its index among all the bodies of a state.
    part, variant: An env shows it if its state's `variants[part]` is `variant`.
    """

    points: np.ndarray
    triangles: np.ndarray
    colour: Colour | None
    body: int = WORLD
    part: int | None = None
    variant: int = 0


def file_of(shapes: Sequence[Shape]) -> bytes:
    """An `.npz`."""
    rest = [[len(shape.points), len(shape.triangles), *shape[2:]] for shape in shapes]
    np.savez_compressed(
        file := io.BytesIO(),
        points=np.concatenate([shape.points for shape in shapes], dtype=np.float32),
        triangles=np.concatenate([shape.triangles for shape in shapes], dtype=np.int32),
        shapes=np.frombuffer(json.dumps(rest).encode(), np.uint8),
    )
    return file.getvalue()


def shapes_in(file: bytes) -> list[Shape]:
    with np.load(io.BytesIO(file)) as stored:
        points, triangles = stored["points"], stored["triangles"]
        described = json.loads(stored["shapes"].tobytes())
    shapes = []
    for point_count, triangle_count, *rest in described:
        shapes.append(Shape(points[:point_count], triangles[:triangle_count], *rest))
        points, triangles = points[point_count:], triangles[triangle_count:]
    return shapes
