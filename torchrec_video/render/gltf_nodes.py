"""Shapes and bodies as the nodes of a glTF file, with one animation for all that moves."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchrec_video.render import glb
from torchrec_video.render.glb import Glb
from torchrec_video.render.gltf_meshes import Colour, MeshKey, heights_of, meshes_of, scales_of
from torchrec_video.render.posing import PosedModel
from torchrec_video.render.shape_table import COLOUR, KIND, OPACITY, PLACE, SIZE, TURN

MeshFields = Callable[[MeshKey, Colour], glb.Item]  # gives what makes a node show a mesh
_Z_UP = [-(0.5**0.5), 0, 0, 0.5**0.5]  # turns MuJoCo's z into glTF's y
_STILL = 2e-5
_NEUTRAL = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_MOST_EXACT_COLOURS, _COARSE_LEVELS = 12, 8  # each colour of a shape takes a node


class Timing(NamedTuple):
    """Says when the rows of an array hold."""

    seconds: np.ndarray
    is_unbroken: bool = False  # a viewer may move a node evenly from each row to the next


STILL = Timing(np.zeros(1))


class Nodes:
    """Adds nodes whose fields are given for each moment. Only what changes is animated."""

    def __init__(self, file: Glb) -> None:
        self._file = file

    def add_scene(self, name: str) -> int:
        """Add a scene, and return its root, in which z is up."""
        root = self._file.add("nodes", {"name": name, "rotation": _Z_UP})
        self._file.add("scenes", {"name": name, "nodes": [root]})
        self._file.json["scene"] = 0
        return root

    def add(self, parent: int, node: glb.Item, timing: Timing, **fields: np.ndarray) -> int:
        """Add a node with rows of `translation`, `rotation` or `scale`, and return its index."""
        index = self._file.add_node(parent, node)
        for name, rows in fields.items():
            rows = np.nan_to_num(rows).clip(-1e30, 1e30)
            if np.abs(rows[0] - _NEUTRAL[name]).max() > _STILL / 10:
                node[name] = rows[0].round(7).tolist()
            if np.abs(rows - rows[0]).max() > _STILL:
                self._animate(index, name, rows, timing)
        return index

    def add_shape(
        self,
        parent: int,
        name: str,
        rows: np.ndarray,
        timing: Timing,
        posed: PosedModel,
        mesh_fields: MeshFields,
    ) -> list[int]:
        """Add a shape's meshes. glTF has no changing colours, so each look gets nodes of its own.

        A node has no size while another look is shown.
        """
        is_shown = (rows[:, OPACITY] > 0) & np.isfinite(rows).all(1)
        shown = np.flatnonzero(is_shown)
        if not len(shown):
            return []
        rows = rows[shown[np.searchsorted(shown, np.arange(len(rows))).clip(max=len(shown) - 1)]]
        turns, sizes = rows[:, TURN].reshape(-1, 3, 3), rows[:, SIZE]
        rotation, added = quaternions(turns), []
        looks = np.column_stack([_few_colours(rows[:, COLOUR]), rows[:, KIND:]])
        for first in np.unique(looks, return_index=True, axis=0)[1]:
            has_look = is_shown & (looks == looks[first]).all(1)
            for key in meshes_of(posed, rows[first]):
                node = {"name": name, **mesh_fields(key, tuple(looks[first, :4].tolist()))}
                place = rows[:, PLACE] + turns[..., 2] * heights_of(key, sizes)[:, None]
                scale = scales_of(key, sizes) * has_look[:, None]
                fields = {"translation": place, "rotation": rotation, "scale": scale}
                added.append(self.add(parent, node, timing, **fields))
        return added

    def _animate(self, node: int, name: str, rows: np.ndarray, timing: Timing) -> None:
        file = self._file
        changes = (rows[1:] != rows[:-1]).any(1)
        is_needed = np.r_[True, changes] | np.r_[changes, True]
        if is_needed.mean() > 0.8:  # then sharing the times with other nodes saves more
            is_needed[:] = True
        empty: glb.Item = {"name": "clip", "channels": [], "samplers": []}
        (animation,) = file.json.setdefault("animations", [empty])
        target = {"node": node, "path": name}
        animation["channels"].append({"sampler": len(animation["samplers"]), "target": target})
        sampler: glb.Item = {
            "input": file.add_array(timing.seconds[is_needed], has_bounds=True),
            "output": file.add_array(rows[is_needed].astype(float)),
        }
        if name == "scale" or not timing.is_unbroken:
            sampler["interpolation"] = "STEP"
        animation["samplers"].append(sampler)


def quaternions(turns: np.ndarray) -> np.ndarray:
    """Return `[T, 3, 3]` matrices as xyzw, each on the same side as the one before it."""
    import mujoco

    found = np.empty((len(turns), 4))
    for quaternion, matrix in zip(found, np.nan_to_num(turns).reshape(-1, 9), strict=True):
        mujoco.mju_mat2Quat(quaternion, matrix)
    flips = np.where((found[1:] * found[:-1]).sum(1) < 0, -1, 1)
    return found[:, [1, 2, 3, 0]] * np.cumprod([1, *flips])[:, None]


def _few_colours(colours: np.ndarray) -> np.ndarray:
    colours = colours.round(3)
    if len(np.unique(colours, axis=0)) <= _MOST_EXACT_COLOURS:
        return colours
    return (colours * _COARSE_LEVELS).round() / _COARSE_LEVELS
