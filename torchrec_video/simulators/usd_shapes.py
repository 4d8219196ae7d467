"""One USD prim as coloured triangles."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrec_video.simulators.shapes import Colour, Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pxr import Usd

KINDS = "Mesh", "Cube", "Sphere", "Capsule", "Cylinder", "Cone", "Plane"
COLOUR_INPUTS = (
    *("diffuseColor", "diffuse_color_constant", "diffuse_reflection_color", "base_color"),
    "glass_color",
)
_GRAY: Colour = 0.7, 0.7, 0.7, 1.0
_PLANE_HALF_SIDE = 1000.0  # a plane that collides has no end
_SIDES, _RINGS = 32, 8  # of a round shape: around its axis, and on a quarter circle


class _Surface(NamedTuple):
    """Holds triangles that have no colour yet."""

    points: np.ndarray  # `[P, 3]`
    triangles: np.ndarray  # `[T, 3]` indices of points


def shapes_of(prim: Usd.Prim, to_frame: np.ndarray) -> list[Shape]:
    """Return a shape for each of the prim's colours.

    `to_frame` is a matrix for points in rows, as in USD.
    """
    from pxr import UsdShade

    subsets: dict[Colour, np.ndarray] = {}  # which of the triangles have each colour
    is_mesh = prim.GetTypeName() == "Mesh"
    if is_mesh:
        (points, triangles), faces = _mesh(prim)
        for subset in UsdShade.MaterialBindingAPI(prim).GetMaterialBindSubsets():
            colour = _material_colour(subset.GetPrim()) or _colour(prim)
            own = np.isin(faces, np.array(subset.GetIndicesAttr().Get() or ()))
            subsets[colour] = own | subsets.get(colour, False)
    else:
        points, triangles = _primitive(prim)
    is_left_handed = is_mesh and _value(prim, "orientation") == "leftHanded"
    is_mirrored = np.linalg.det(to_frame[:3, :3]) < 0
    if is_left_handed != is_mirrored:
        triangles = triangles[:, ::-1]
    points = points @ to_frame[:3, :3] + to_frame[3, :3]

    shapes = []
    is_in_a_subset = np.zeros(len(triangles), bool)
    for colour, own in subsets.items():
        shapes.append(Shape(points, triangles[own], colour))
        is_in_a_subset |= own
    shapes.append(Shape(points, triangles[~is_in_a_subset], _colour(prim)))
    return [shape for shape in shapes if len(shape.triangles)]


def _value(prim: Usd.Prim, name: str) -> Any:
    """Return an attribute's value at the earliest time."""
    from pxr import Usd

    return prim.GetAttribute(name).Get(Usd.TimeCode.EarliestTime())


def _mesh(prim: Usd.Prim) -> tuple[_Surface, np.ndarray]:
    """Return a mesh with a fan of triangles for each face, and each triangle's face."""
    points = np.array(_value(prim, "points") or (), float).reshape(-1, 3)
    counts = np.array(_value(prim, "faceVertexCounts") or (), int)
    corners = np.array(_value(prim, "faceVertexIndices") or (), int)
    if corners.max(initial=-1) >= len(points):
        raise ValueError("its faces name points that it lacks")
    in_fan = np.maximum(counts - 2, 0)
    faces = np.repeat(np.arange(len(counts)), in_fan)
    first = (np.cumsum(counts) - counts)[faces]
    second = first + 1 + np.arange(len(faces)) - (np.cumsum(in_fan) - in_fan)[faces]
    triangles = corners[np.stack([first, second, second + 1], 1)]
    return _Surface(points, triangles), faces


def _primitive(prim: Usd.Prim) -> _Surface:
    """Return the surface of a prim of any of the `KINDS` but a mesh."""
    from pxr import UsdPhysics

    kind = prim.GetTypeName()
    if kind == "Cube":
        points = np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * _value(prim, "size")
        sides = [0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]
        return _Surface(points, _halved(np.array(sides)))
    if kind == "Plane":
        half = np.array([_value(prim, "width"), _value(prim, "length"), 0]) / 2
        if prim.HasAPI(UsdPhysics.CollisionAPI):
            half = np.full(3, _PLANE_HALF_SIDE)
        points = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * half
        triangles = _halved(np.array([[0, 1, 2, 3]]))
    else:
        height = 0.0 if kind == "Sphere" else _value(prim, "height")
        points, triangles = _revolved(_outline(kind, _value(prim, "radius"), height / 2))
    axis = "Z" if kind == "Sphere" else _value(prim, "axis")
    return _Surface(np.roll(points, "ZXY".index(axis), 1), triangles)


def _outline(kind: str, radius: float, top: float) -> np.ndarray:
    """Return a round shape's distances from its axis with their heights, from the bottom up."""
    if kind == "Cone":
        return np.array([[0, -top], [radius, -top], [0, top]])
    if kind == "Cylinder":
        return np.array([[0, -top], [radius, -top], [radius, top], [0, top]])
    angles = np.linspace(0, np.pi / 2, _RINGS + 1)
    cap = np.stack([radius * np.cos(angles), top + radius * np.sin(angles)], 1)
    lower = cap[::-1] * [1, -1]
    if top == 0:  # a sphere's halves share their equator
        lower = lower[:-1]
    return np.concatenate([lower, cap])


def _revolved(outline: np.ndarray) -> _Surface:
    """Return the surface that an outline sweeps around the z axis."""
    angles = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
    radii, heights = outline.T[:, :, None]
    points = np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights)
    here = np.arange(len(outline) * _SIDES).reshape(-1, _SIDES)
    beside = np.roll(here, -1, 1)
    quads = np.stack([here[:-1], beside[:-1], beside[1:], here[1:]], -1)
    return _Surface(np.stack(points, -1).reshape(-1, 3), _halved(quads.reshape(-1, 4)))


def _halved(quads: np.ndarray) -> np.ndarray:
    """Return two triangles for each quadrilateral."""
    return quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def _colour(prim: Usd.Prim) -> Colour:
    """Return the colour of the prim's material, or else its display colour, or else gray."""
    from pxr import UsdGeom

    if colour := _material_colour(prim):
        return colour
    shown = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance("displayColor").Get()
    return _as_seen(np.mean(shown, 0)) if shown else _GRAY


def _material_colour(prim: Usd.Prim) -> Colour | None:
    """Return the plain colour of the prim's material, or `None` if it has none, as a texture."""
    from pxr import Usd, UsdShade

    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
    if not material:
        return None
    inputs = {}
    for own in Usd.PrimRange(material.GetPrim(), Usd.TraverseInstanceProxies()):
        for given in UsdShade.ConnectableAPI(own).GetInputs():
            for source in given.GetValueProducingAttributes():
                inputs[given.GetBaseName()] = source.Get()
    opacity = inputs.get("opacity")
    if opacity is None:
        opacity = 1.0
    for name in COLOUR_INPUTS:
        if np.size(inputs.get(name, ())) == 3:
            return _as_seen(inputs[name], opacity)
    return None


def _as_seen(linear: ArrayLike, opacity: float = 1.0) -> Colour:
    """Return one of USD's linear colours in sRGB, as MuJoCo shows its own as they are."""
    red, green, blue = (np.clip(linear, 0, 1) ** (1 / 2.2)).tolist()
    return red, green, blue, float(opacity)
