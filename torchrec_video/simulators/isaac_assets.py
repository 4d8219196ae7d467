"""The assets of an Isaac Lab scene that move, and their bodies' poses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrec_video.simulators.isaac_parts import Part

if TYPE_CHECKING:  # any env's worker imports this file, and may have no other need for torch
    from torch import Tensor

# Isaac Lab 3 has the first. Isaac Lab 2 has the others, of which a state begins with its pose.
_POSES = "body_link_pose_w", "object_link_pose_w", "body_state_w", "object_state_w"


class Asset(NamedTuple):
    """Describes an articulation, a rigid object or a collection of those."""

    name: str
    bodies: list[str]
    paths: list[str]  # patterns of prims: one for all its bodies, or one for each
    first_body: int  # among all the assets' bodies
    poses_name: str  # the field of its data that has its bodies' poses
    rows: Tensor | None  # each env's row in its data, or `None` if every env has its own

    def read(self, scene: Any, name: str) -> Tensor:
        """Return a field of its data, with a row for each env."""
        field = tensor_of(getattr(scene[self.name].data, name))
        return field if self.rows is None else field[self.rows]

    def poses(self, scene: Any) -> Tensor:
        """Return `[envs, bodies, 7]`: each body's position and quaternion in the world."""
        poses = self.read(scene, self.poses_name)
        return poses if poses.shape[-1] == 7 else poses[..., :7]

    def body_at(self, path: str) -> int | None:
        """Return the index of the rigid body whose prim has this path, if it is of this asset."""
        places = [index for index, own in enumerate(self.paths) if is_within(path, own)]
        if not places:
            return None
        if len(self.paths) == len(self.bodies):
            return self.first_body + places[0]
        name = path.rpartition("/")[2]
        if self.bodies.count(name) == 1:
            return self.first_body + self.bodies.index(name)
        return None


def assets_of(scene: Any, parts: Sequence[Part]) -> list[Asset]:
    """Return the scene's assets, without those whose rows cannot be matched to envs."""
    import torch

    assets: list[Asset] = []
    groups = scene.articulations | scene.rigid_objects | scene.rigid_object_collections
    for name, group in groups.items():
        if name in scene.rigid_object_collections:
            members = group.cfg.rigid_objects
            bodies = list(members)
            paths = [member.prim_path for member in members.values()]
        else:
            bodies = list(group.body_names)
            paths = [group.cfg.prim_path]
        poses_name = next(x for x in _POSES if hasattr(group.data, x))
        poses = tensor_of(getattr(group.data, poses_name))
        rows = None
        if len(poses) != scene.num_envs:
            has_it = _envs_with(paths[0], parts, scene.num_envs)
            if len(poses) != has_it.sum():
                continue
            rows = torch.as_tensor(np.maximum(has_it.cumsum() - 1, 0), device=poses.device)
        first = sum(len(asset.bodies) for asset in assets)
        assets.append(Asset(name, bodies, paths, first, poses_name, rows))
    return assets


def _envs_with(pattern: str, parts: Sequence[Part], envs: int) -> np.ndarray:
    """Return a mask of the envs that have a part within this pattern."""
    has_it = np.zeros(envs, bool)
    for part in parts:
        if is_within(str(part.prims[0].GetPath()), pattern):
            has_it |= part.variants >= 0
    return has_it


def soft_objects(scene: Any) -> dict[str, str]:
    """Return the pattern of the prims of each deformable object and cable, by its name."""
    objects = scene.deformable_objects | getattr(scene, "cable_objects", {})
    return {name: own.cfg.prim_path for name, own in objects.items()}


def is_within(path: str, pattern: str) -> bool:
    """Say whether the path matches the pattern, or lies below one that does.

    In Isaac Lab, a `.*` stays within one name.
    """
    return re.match(f"(?:{pattern.replace('.*', '[^/]*')})(/|$)", path) is not None


def tensor_of(data: Any) -> Tensor:
    """Return a field of Isaac Lab's data as a tensor, in either version."""
    return data.torch if is_proxy(data) else data


def is_proxy(data: object) -> bool:
    """Say whether this is one of Isaac Lab 3's proxies. Isaac Lab 2 gives tensors."""
    return type(data).__name__ != "Tensor"
