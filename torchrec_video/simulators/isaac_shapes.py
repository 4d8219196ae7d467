"""The shapes of Isaac Lab's USD stage, each in the frame of the body that carries it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrec_video.simulators.isaac_assets import Asset, is_within, soft_objects
from torchrec_video.simulators.isaac_parts import Part, world_prims
from torchrec_video.simulators.shapes import ENV_ORIGIN, WORLD, Shape
from torchrec_video.simulators.usd_shapes import KINDS, shapes_of

if TYPE_CHECKING:
    from pxr import Gf, Usd

MAX_VARIANTS = 256  # of one part, unless they have few triangles
_FEW_TRIANGLES = 500_000
_GROUND_SIDE = 6.0  # what collides, belongs to no env and is this wide both ways is ground
_MARKERS_PATHS = "/Visuals", "/World/Visuals"  # where Isaac Lab puts its own


class _Frame(NamedTuple):
    """Says which body carries a prim."""

    body: int
    from_world: Gf.Matrix4d  # into that body's frame


class _Drawable(NamedTuple):
    """Holds a prim of a kind that can be drawn, with what it inherits from those above it."""

    prim: Usd.Prim
    frame: _Frame
    collides: bool


class StageShapes:
    """Collects the shapes of a stage.

    Attributes:
        shapes: Those of the world, and of each variant of each part.
        left_out: Its keys are the names of what cannot be drawn, in the order they were found.
    """

    def __init__(self, scene: Any, assets: Sequence[Asset], parts: Sequence[Part]) -> None:
        from pxr import Gf, Usd, UsdGeom

        self._assets = assets
        self._soft = soft_objects(scene)
        self._transforms = UsdGeom.XformCache(Usd.TimeCode.EarliestTime())
        self._env_depth = scene.env_prim_paths[0].count("/")
        self.left_out = dict.fromkeys(self._soft)
        self.shapes: list[Shape] = []
        for prim in world_prims(scene):
            self.shapes += self._shapes_below(prim, _Frame(WORLD, Gf.Matrix4d(1)))
        for index, part in enumerate(parts):
            self._add_part(index, part)

    def _add_part(self, index: int, part: Part) -> None:
        """Add the shapes of a part's variants, as far as they are not too many."""
        triangles = 0
        for variant, prim in enumerate(part.prims):
            if variant >= MAX_VARIANTS and triangles > _FEW_TRIANGLES:
                self.left_out[f"{prim.GetName()} in its variants after the first {variant}"] = None
                return
            env = prim.GetStage().GetPrimAtPath(prim.GetPath().GetPrefixes()[self._env_depth - 1])
            for shape in self._shapes_below(prim, _Frame(ENV_ORIGIN, self._world_to(env))):
                self.shapes.append(shape._replace(part=index, variant=variant))
                triangles += len(shape.triangles)

    def _shapes_below(self, root: Usd.Prim, frame: _Frame) -> list[Shape]:
        """Return each body's visual shapes, or else its colliders.

        A plane that collides always shows.
        """
        visuals: dict[int, list[_Drawable]] = defaultdict(list)  # by the body
        colliders: dict[int, list[_Drawable]] = defaultdict(list)
        planes: list[Shape] = []
        for drawable in self._drawables(root, frame, collides=False):
            if drawable.collides and drawable.prim.GetTypeName() == "Plane":
                planes += self._shapes(drawable)
            elif _is_seen(drawable.prim):
                visuals[drawable.frame.body].append(drawable)
            elif drawable.collides:
                colliders[drawable.frame.body].append(drawable)
        shapes: list[Shape] = []
        for drawables in (colliders | visuals).values():
            for drawable in drawables:
                shapes += self._shapes(drawable)
        return planes + [x for x in shapes if not any(_lies_in(x, plane) for plane in planes)]

    def _drawables(self, prim: Usd.Prim, frame: _Frame, collides: bool) -> Iterator[_Drawable]:
        """Yield what can be drawn at and below this prim, and note what cannot."""
        from pxr import Usd, UsdGeom, UsdPhysics

        path = str(prim.GetPath())
        kind = prim.GetTypeName()
        is_tool = kind == "Camera" or path in _MARKERS_PATHS
        if is_tool or any(is_within(path, pattern) for pattern in self._soft.values()):
            return
        if prim.HasAPI(UsdPhysics.RigidBodyAPI):
            bodies = [body for x in self._assets if (body := x.body_at(path)) is not None]
            if bodies:
                frame = _Frame(bodies[0], self._world_to(prim))
            elif _moves(prim):  # and nothing says where to
                self.left_out[prim.GetName()] = None
                return
        collides = collides or prim.HasAPI(UsdPhysics.CollisionAPI)
        if kind in KINDS:
            yield _Drawable(prim, frame, collides)
        elif prim.IsA(UsdGeom.Gprim) or kind == "PointInstancer":
            if _is_seen(prim):
                self.left_out[prim.GetName()] = None
            return
        for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
            yield from self._drawables(child, frame, collides)

    def _shapes(self, drawable: _Drawable) -> Iterator[Shape]:
        """Yield the shapes of one prim, in the frame of its body."""
        prim, frame, collides = drawable
        to_body = self._transforms.GetLocalToWorldTransform(prim) * frame.from_world
        try:
            shapes = list(shapes_of(prim, np.array(to_body)))
        except (ValueError, TypeError, IndexError):  # such as a mesh with faces and no points
            self.left_out[prim.GetName()] = None
            return
        for shape in shapes:
            is_wide = np.ptp(shape.points, axis=0)[:2].min() >= _GROUND_SIDE
            is_ground = frame.body == WORLD and collides and is_wide
            yield shape._replace(body=frame.body, colour=None if is_ground else shape.colour)

    def _world_to(self, prim: Usd.Prim) -> Gf.Matrix4d:
        """Return the matrix from the world into the prim's frame, without its scale.

        A pose has no scale, so that stays with the shapes.
        """
        return self._transforms.GetLocalToWorldTransform(prim).RemoveScaleShear().GetInverse()


def _is_seen(prim: Usd.Prim) -> bool:
    """Say whether USD's own renderers would show the prim."""
    from pxr import UsdGeom

    image = UsdGeom.Imageable(prim)
    if image.ComputeVisibility() == "invisible":
        return False
    return image.ComputePurpose() in ("default", "render")


def _moves(prim: Usd.Prim) -> bool:
    """Say whether the physics moves this rigid body."""
    from pxr import UsdPhysics

    body = UsdPhysics.RigidBodyAPI(prim)
    return body.GetRigidBodyEnabledAttr().Get() and not body.GetKinematicEnabledAttr().Get()


def _lies_in(shape: Shape, plane: Shape) -> bool:
    """Say whether the shape lies flat in the plane, so that the two would flicker."""
    corner, *others = plane.points[plane.triangles[0]]
    normal = np.cross(*(others - corner))
    heights = (shape.points - corner) @ (normal / np.linalg.norm(normal))
    return shape.body == plane.body and np.abs(heights).max() < 1e-3
