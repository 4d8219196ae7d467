"""The triangles of MuJoCo's shapes, and where a texture lies on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_AROUND, _RINGS = 28, 7  # of a round shape, and of a quarter of a sphere's outline
_ARROWS_HEAD = 1.75  # times the width of its shaft
# The sides of a cube texture, in its order: for each, the directions out of, across and down it.
_CUBES_SIDES = np.array(
    [
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[-1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
        [[0, -1, 0], [1, 0, 0], [0, 0, -1]],
        [[0, 0, 1], [1, 0, 0], [0, -1, 0]],
        [[0, 0, -1], [-1, 0, 0], [0, -1, 0]],
    ]
)
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
UNIT_SHAPES = "box", "sphere", "cylinder", "tube", "upper dome", "lower dome", "arrow"


class Geometry(NamedTuple):
    """Holds triangles, which are shaded face by face unless they have normals.

    Attributes:
        points: `[P, 3]`.
        triangles: `[T, 3]`, anticlockwise from outside.
        normals: `[P, 3]`.
        texture_points: `[P, 2]`, from the picture's top left.
    """

    points: np.ndarray
    triangles: np.ndarray
    normals: np.ndarray | None = None
    texture_points: np.ndarray | None = None


@functools.cache
def unit_shape(name: str) -> Geometry:
    """Return the plane or one of `UNIT_SHAPES`, which its sizes scale as MuJoCo has them."""
    rise = np.linspace(0, np.pi / 2, _RINGS + 1)
    upper = np.stack([np.cos(rise), np.sin(rise)], 1)
    lower = upper[::-1] * [1, -1]
    if name == "plane":
        return Geometry(np.pad(_SQUARE[[0, 1, 3, 2]], [(0, 0), (0, 1)]), _grid(2, 2))
    if name == "box":
        sides = _CUBES_SIDES[:, :1] + _SQUARE[::-1] @ _CUBES_SIDES[:, 1:]
        corners = 4 * np.arange(6)[:, None] + [0, 1, 2, 0, 2, 3]
        return Geometry(sides.reshape(-1, 3), corners.reshape(-1, 3))
    if name == "cylinder":
        return _turned_edges([(0, -1), (1, -1), (1, 1), (0, 1)])
    if name == "tube":
        return _turned_edges([(1, -1), (1, 1)])
    if name == "arrow":
        return _turned_edges([(0, 0), (1, 0), (1, 1 / 3), (_ARROWS_HEAD, 1 / 3), (0, 1 / 2)])
    outline = {"upper dome": upper, "lower dome": lower, "sphere": np.r_[lower, upper[1:]]}[name]
    return _turned(outline, outline)


def of_mesh(model: Any, index: int) -> Geometry:
    faces = slice(first := model.mesh_faceadr[index], first + model.mesh_facenum[index])
    points = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    return Geometry(points, model.mesh_face[faces])


def with_own_texture_points(shape: Geometry, model: Any, index: int) -> Geometry:
    """Return a mesh with its file's texture points, which MuJoCo numbers apart from its points."""
    places = model.mesh_facetexcoord[model.mesh_faceadr[index] :][: len(shape.triangles)]
    keys = shape.triangles.astype(np.int64) << 32 | places
    pairs, corners = np.unique(keys, return_inverse=True)
    own = model.mesh_texcoord[model.mesh_texcoordadr[index] :]
    return Geometry(shape.points[pairs >> 32], corners.reshape(-1, 3), None, own[pairs % 2**32])


def of_height_field(model: Any, index: int) -> Geometry:
    """Return its surface, with a last ring of points around it that makes its sides."""
    rows, columns = model.hfield_nrow[index], model.hfield_ncol[index]
    across, along, height, base = model.hfield_size[index]
    levels = model.hfield_data[model.hfield_adr[index] :][: rows * columns].reshape(rows, columns)
    x = np.pad(np.linspace(-across, across, columns), 1, "edge")
    y = np.pad(np.linspace(-along, along, rows), 1, "edge")
    z = np.pad(height * levels, 1, constant_values=-base)
    points = np.stack([*np.meshgrid(x, y), z], -1)
    return Geometry(points.reshape(-1, 3), _grid(rows + 2, columns + 2))


def with_flat_texture(shape: Geometry, repeats: Sequence[float]) -> Geometry:
    """Lay a texture on it from above, so many times from -1 to 1 in x and in y."""
    return shape._replace(texture_points=shape.points[:, :2] * repeats * [0.5, -0.5] - 0.5)


def with_cube_texture(shape: Geometry, stretch: Sequence[float], pictures: int) -> Geometry:
    """Give each triangle the side of a cube that it lies under. The pictures form a column."""
    corners = shape.points[shape.triangles] * stretch
    sides = (corners.sum(1) @ _CUBES_SIDES[:, 0].T).argmax(1)
    on_side = corners @ _CUBES_SIDES[sides].transpose(0, 2, 1)
    places = on_side[..., 1:] / np.maximum(on_side[..., :1], 1e-9)
    places = places.clip(-0.995, 0.995) / 2 + 0.5  # so that no other side shows at its edge
    places[..., 1] = (places[..., 1] + sides[:, None] % pictures) / pictures
    used = shape.triangles.ravel()
    return Geometry(
        shape.points[used],
        np.arange(len(used)).reshape(-1, 3),
        None if shape.normals is None else shape.normals[used],
        places.reshape(-1, 2),
    )


def _turned(outline: np.ndarray, normals: np.ndarray) -> Geometry:
    """Turn a rising line of radii and heights about the z axis."""
    angles = np.linspace(0, 2 * np.pi, _AROUND + 1)
    ring = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], 1)
    points, normals = ((x[:, None, [0, 0, 1]] * ring).reshape(-1, 3) for x in (outline, normals))
    return Geometry(points, _grid(len(outline), len(ring)), normals)


def _turned_edges(outline: Sequence[tuple[float, float]]) -> Geometry:
    """Turn a line whose corners stay sharp."""
    ends = np.array(outline, float).repeat(2, 0)[1:-1]
    normals = np.diff(outline, axis=0)[:, ::-1] * [1, -1]
    shape = _turned(ends, (normals / np.hypot(*normals.T)[:, None]).repeat(2, 0))
    strips = shape.triangles.reshape(len(ends) - 1, -1, 3)
    return shape._replace(triangles=strips[::2].reshape(-1, 3))


def _grid(rows: int, columns: int) -> np.ndarray:
    """Return the triangles between points that are numbered row by row."""
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1, None]
    return (corners + np.array([0, 1, columns + 1, 0, columns + 1, columns])).reshape(-1, 3)
