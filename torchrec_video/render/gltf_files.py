"""The three kinds of glTF file: a model's scene, a clip's poses, and both in one.

A scene has a model's meshes, and a node for each shape that stands still. Poses have a glTF scene
for each env, whose nodes name those meshes in their `extras`. `docs/architecture.md` lists these.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from torchrec_video.render import geometry, glb
from torchrec_video.render.glb import Glb
from torchrec_video.render.gltf_meshes import WHITE, Colour, Meshes, MeshKey, linear, meshes_of
from torchrec_video.render.gltf_nodes import STILL, MeshFields, Nodes, Timing, quaternions
from torchrec_video.render.motion import Motion
from torchrec_video.render.posing import PosedModel, as_mapping
from torchrec_video.render.shape_table import OPACITY, ShapeTable
from torchrec_video.stored.states import StoredStates

_EXPORTED_REACH = 6  # times the camera's distance. Fixed shapes beyond it are left out


class GltfModel:
    """Holds a posed model with what its scene file has."""

    def __init__(self, posed: PosedModel) -> None:
        self.posed, self.table = posed, ShapeTable(posed)
        rows, is_fixed = self.table.usual_rows, self.table.is_fixed
        self.fixed = np.flatnonzero(is_fixed & (rows[:, OPACITY] > 0))
        keys = [MeshKey(shape) for shape in geometry.UNIT_SHAPES]  # for markers and tendons
        for row in rows[~is_fixed & (rows[:, OPACITY] > 0)]:
            keys += meshes_of(posed, row)
        self.shared_meshes = dict.fromkeys(keys)

    def lacks(self) -> list[str]:
        """Name what the model has and glTF cannot hold."""
        model = self.posed.model
        counts = {"cloth, ropes and soft bodies": model.nflex, "skins": model.nskin}
        return [name for name, count in counts.items() if count]

    def add_fixed_shapes(
        self, file: Glb, parent: int, indices: np.ndarray, mesh_fields: MeshFields
    ) -> None:
        nodes, table = Nodes(file), self.table
        for index in indices.tolist():
            name, rows = table.name_of(index), table.usual_rows[index, None]
            for node in nodes.add_shape(parent, name, rows, STILL, self.posed, mesh_fields):
                file.json["nodes"][node]["extras"] = {"shape": index}


def scene_file(model: GltfModel) -> bytes:
    meshes = Meshes(file := Glb(), model.posed)
    for key in model.shared_meshes:
        meshes.index_of(key, WHITE)
    root = Nodes(file).add_scene("scene")
    model.add_fixed_shapes(file, root, model.fixed, functools.partial(_own_mesh, meshes))
    return file.to_bytes()


class ClipFile:
    """Builds a clip's poses, or with `is_whole` a file that needs no scene."""

    def __init__(
        self, states: StoredStates, fps: float, model_of: Callable[[int], GltfModel], is_whole: bool
    ) -> None:
        """Take the clip's states, and a function from the index of a scene to its model."""
        self._states, self._model_of, self._is_whole = states, model_of, is_whole
        self._seconds = np.arange(states.frames) / fps
        self._shown, self._leads_on = states.shown_frames(), states.leads_to_next()
        self._file = Glb()
        self._nodes = Nodes(self._file)
        self._meshes: dict[int, Meshes] = {}  # by the scene

    def to_bytes(self, envs: Sequence[int]) -> bytes:
        """Return the file, with a glTF scene for each cell, named by these envs."""
        for cell, env in enumerate(envs):
            root = self._nodes.add_scene(f"env {env}")
            scenes = np.array([self._states.scene_at(x, cell) for x in self._shown[:, cell]])
            for scene in np.unique(scenes).tolist():
                self._add_model(root, cell, scene, scenes == scene)
            breaks = np.flatnonzero(~self._leads_on[:-1, cell]).tolist()
            self._file.json["nodes"][root]["extras"] = {"breaks": breaks}
        return self._file.to_bytes()

    def _add_model(self, root: int, cell: int, scene: int, is_shown: np.ndarray) -> None:
        """Add one model for the frames that show it."""
        model, nodes = self._model_of(scene), self._nodes
        states = (as_mapping(self._states.at(x, cell)) for x in self._shown[is_shown, cell])
        motion = Motion(model.posed, model.table, states)
        timing = Timing(self._seconds[is_shown], bool(self._leads_on[:-1, cell].all()))
        extras = {} if self._is_whole else self._extras(model, motion, scene, is_shown)
        scale = np.ones(3) * is_shown[:, None]
        group = nodes.add(root, {"name": "model", **extras}, Timing(self._seconds), scale=scale)
        mesh_fields = functools.partial(self._mesh_fields, model, scene)

        @functools.cache
        def node_of(body: int) -> int:
            node: glb.Item = {"name": model.posed.model.body(body).name or f"body {body}"}
            node["extras"] = {"body": body}
            place, turn = motion.body_places[:, body], quaternions(motion.body_turns[:, body])
            return nodes.add(group, node, timing, translation=place, rotation=turn)

        for shape in motion.shapes():
            parent = group if shape.body is None else node_of(shape.body)
            nodes.add_shape(parent, shape.name, shape.rows, timing, model.posed, mesh_fields)
        if self._is_whole:
            near = np.setdiff1d(_near_shapes(model, motion), motion.changed)
            model.add_fixed_shapes(self._file, group, near, mesh_fields)
        else:
            nodes.add(group, {"name": "centre"}, timing, translation=motion.centres)
            if motion.robot is not None:
                node_of(motion.robot)

    def _mesh_fields(self, model: GltfModel, scene: int, key: MeshKey, colour: Colour) -> glb.Item:
        if key in model.shared_meshes and not self._is_whole:
            return {"extras": {"mesh": str(key), "colour": linear(colour)}}
        if scene not in self._meshes:
            self._meshes[scene] = Meshes(self._file, model.posed)
        return _own_mesh(self._meshes[scene], key, colour)

    def _extras(
        self, model: GltfModel, motion: Motion, scene: int, is_shown: np.ndarray
    ) -> glb.Item:
        azimuth, elevation, distance = np.nan_to_num(motion.framing[:3]).tolist()
        extras: glb.Item = {
            "scene": scene,
            "hidden": np.intersect1d(model.fixed, motion.changed).tolist(),
            "robot": motion.robot,
            "camera": {"azimuth": azimuth, "elevation": elevation, "distance": distance},
            "fovy": float(model.posed.model.vis.global_.fovy),
            "lacks": model.lacks(),
        }
        counts = np.zeros(len(is_shown), int)
        counts[is_shown] = [len(points) for points in motion.contacts]
        if counts.any():
            points = self._file.add_array(np.nan_to_num(np.concatenate(motion.contacts)))
            extras["contacts"] = {"points": points, "counts": counts.tolist()}
        return {"extras": extras}


def _own_mesh(meshes: Meshes, key: MeshKey, colour: Colour) -> glb.Item:
    return {"mesh": meshes.index_of(key, colour)}


def _near_shapes(model: GltfModel, motion: Motion) -> np.ndarray:
    """Return the fixed shapes around the robot, as a terrain may have thousands."""
    low, high = motion.centres.min(0), motion.centres.max(0)
    reach = np.linalg.norm(high - low) / 2 + _EXPORTED_REACH * motion.framing.distance
    centres, radii = model.posed.geom_balls()
    is_far = np.linalg.norm(centres - (low + high) / 2, axis=1) - radii > reach
    return np.setdiff1d(model.fixed, np.flatnonzero(is_far & (radii > 0)))  # a plane has no radius
