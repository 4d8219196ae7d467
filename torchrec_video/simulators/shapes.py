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
    """Holds triangles of one colour that move with one body.

    Attributes:
        points: `[P, 3]` float32, in the frame of its body.
        triangles: `[T, 3]` int32, anticlockwise from outside.
        colour: `None` for the ground, which is drawn with squares, so that motion shows.
        body: Its index among all the bodies of a state, or `WORLD` or `ENV_ORIGIN`.
        part: The part of an env that it belongs to, or `None` if every env shows it.
        variant: An env shows it if its state's `variants[part]` is this.
    """

    points: np.ndarray
    triangles: np.ndarray
    colour: Colour | None
    body: int = WORLD
    part: int | None = None
    variant: int = 0


def file_of(shapes: Sequence[Shape]) -> bytes:
    """Return the shapes as the bytes of an `.npz`."""
    described = [
        [len(x.points), len(x.triangles), x.colour, x.body, x.part, x.variant] for x in shapes
    ]
    file = io.BytesIO()
    np.savez_compressed(
        file,
        points=np.concatenate([shape.points for shape in shapes], dtype=np.float32),
        triangles=np.concatenate([shape.triangles for shape in shapes], dtype=np.int32),
        shapes=np.frombuffer(json.dumps(described).encode(), np.uint8),
    )
    return file.getvalue()


def shapes_in(file: bytes) -> list[Shape]:
    """Return the shapes in a file that `file_of` has made."""
    with np.load(io.BytesIO(file)) as stored:
        points, triangles = stored["points"], stored["triangles"]
        described = json.loads(stored["shapes"].tobytes())
    shapes = []
    for point_count, triangle_count, *rest in described:
        shapes.append(Shape(points[:point_count], triangles[:triangle_count], *rest))
        points, triangles = points[point_count:], triangles[triangle_count:]
    return shapes
