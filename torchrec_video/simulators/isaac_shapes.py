"""The shapes of Isaac Lab's USD stage, each in the frame of the body that carries it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from torchrec_video.simulators.isaac_assets import Asset, is_within, soft_objects
from torchrec_video.simulators.isaac_parts import Part, world_prims
from torchrec_video.simulators.shapes import ENV_ORIGIN, WORLD, Shape
from torchrec_video.simulators.usd_shapes import KINDS, shapes_of

MAX_VARIANTS = 256  # of one part, unless they have few triangles
_FEW_TRIANGLES = 500_000
_GROUND_SIDE = 6.0  # what collides, belongs to no env and is this wide both ways is ground
_MARKERS_PATHS = "/Visuals", "/World/Visuals"  # where Isaac Lab puts its own
Frame = tuple[int, Any]  # a body, and the matrix from the world to it


class StageShapes:
    """Attributes:
    shapes: Of the world, and of each variant of each part.
    left_out: The names of what cannot be drawn.
    """

    def __init__(self, scene: Any, assets: Sequence[Asset], parts: Sequence[Part]) -> None:
        from pxr import Gf, Usd, UsdGeom

        self._assets, self._soft = assets, soft_objects(scene)
        self._transforms = UsdGeom.XformCache(Usd.TimeCode.EarliestTime())
        self._env_depth = scene.env_prim_paths[0].count("/")
        self.left_out = dict.fromkeys(self._soft)
        self.shapes: list[Shape] = []
        for prim in world_prims(scene):
            self.shapes += self._below(prim, (WORLD, Gf.Matrix4d(1)))
        for index, part in enumerate(parts):
            self._add_part(index, part)

    def _add_part(self, index: int, part: Part) -> None:
        triangles = 0
        for variant, prim in enumerate(part.prims):
            if variant >= MAX_VARIANTS and triangles > _FEW_TRIANGLES:
                self.left_out[f"{prim.GetName()} in its variants after the first {variant}"] = None
                return
            env = prim.GetStage().GetPrimAtPath(prim.GetPath().GetPrefixes()[self._env_depth - 1])
            for shape in self._below(prim, (ENV_ORIGIN, self._into(env))):
                self.shapes.append(shape._replace(part=index, variant=variant))
                triangles += len(shape.triangles)

    def _below(self, root: Any, frame: Frame) -> list[Shape]:
        """Each body's visual shapes, or else its colliders. A plane that collides always shows."""
        visuals, colliders = defaultdict(list), defaultdict(list)
        planes: list[Shape] = []
        for prim, own, collides in self._drawable(root, frame, False):
            if collides and prim.GetTypeName() == "Plane":
                planes += self._shapes(prim, own, collides)
            elif _is_seen(prim):
                visuals[own[0]].append((prim, own, collides))
            elif collides:
                colliders[own[0]].append((prim, own, collides))
        chosen = [found for body in (colliders | visuals).values() for found in body]
        shapes = [shape for found in chosen for shape in self._shapes(*found)]
        return planes + [x for x in shapes if not any(_lies_in(x, plane) for plane in planes)]

    def _drawable(
        self, prim: Any, frame: Frame, collides: bool
    ) -> Iterator[tuple[Any, Frame, bool]]:
        from pxr import Usd, UsdGeom, UsdPhysics

        path, kind = str(prim.GetPath()), prim.GetTypeName()
        is_tool = kind == "Camera" or path in _MARKERS_PATHS
        if is_tool or any(is_within(path, pattern) for pattern in self._soft.values()):
            return
        if prim.HasAPI(UsdPhysics.RigidBodyAPI):
            bodies = [body for x in self._assets if (body := x.body_at(path)) is not None]
            if bodies:
                frame = bodies[0], self._into(prim)
            elif _moves(prim):  # and nothing says where to
                self.left_out[prim.GetName()] = None
                return
        collides = collides or prim.HasAPI(UsdPhysics.CollisionAPI)
        if kind in KINDS:
            yield prim, frame, collides
        elif prim.IsA(UsdGeom.Gprim) or kind == "PointInstancer":
            if _is_seen(prim):
                self.left_out[prim.GetName()] = None
            return
        for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
            yield from self._drawable(child, frame, collides)

    def _shapes(self, prim: Any, frame: Frame, collides: bool) -> Iterator[Shape]:
        body, into_body = frame
        to_body = self._transforms.GetLocalToWorldTransform(prim) * into_body
        try:
            shapes = list(shapes_of(prim, np.array(to_body)))
        except (ValueError, TypeError, IndexError):  # such as a mesh with faces and no points
            shapes, self.left_out[prim.GetName()] = [], None
        for shape in shapes:
            is_wide = np.ptp(shape.points, axis=0)[:2].min() >= _GROUND_SIDE
            is_ground = body == WORLD and collides and is_wide
            yield shape._replace(body=body, colour=None if is_ground else shape.colour)

    def _into(self, prim: Any) -> Any:
        """A pose has no scale, so that stays with the shapes."""
        return self._transforms.GetLocalToWorldTransform(prim).RemoveScaleShear().GetInverse()


def _is_seen(prim: Any) -> bool:
    from pxr import UsdGeom

    image = UsdGeom.Imageable(prim)
    return image.ComputeVisibility() != "invisible" and image.ComputePurpose() in (
        "default",
        "render",
    )


def _moves(prim: Any) -> bool:
    from pxr import UsdPhysics

    body = UsdPhysics.RigidBodyAPI(prim)
    return body.GetRigidBodyEnabledAttr().Get() and not body.GetKinematicEnabledAttr().Get()


def _lies_in(shape: Shape, plane: Shape) -> bool:
    """Then the two would flicker."""
    corner, *others = plane.points[plane.triangles[0]]
    normal = np.cross(*(others - corner))
    heights = (shape.points - corner) @ (normal / np.linalg.norm(normal))
    return shape.body == plane.body and np.abs(heights).max() < 1e-3
