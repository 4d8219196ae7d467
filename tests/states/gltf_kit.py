"""Reading a clip's 3D files as a viewer would, and comparing them with MuJoCo's own scene."""

import json
import struct

import numpy as np

from torchrec_video.render.posed_shapes import posed_model
from torchrec_video.render.posing import as_mapping
from torchrec_video.simulators.scene import load_scene
from torchrec_video.stored import gltf
from torchrec_video.stored.clip import sidecar_of
from torchrec_video.stored.sidecar import read_sidecar
from torchrec_video.stored.states import StoredStates, load_numbers

TO_Z_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
DIRECTIONS = np.concatenate([np.eye(3), -np.eye(3)])
ROUND = 0.012  # of a radius, by which its triangles may lie inside a round shape


class Gltf:
    def __init__(self, file):
        data = file.read_bytes()
        (length,) = struct.unpack("<I", data[12:16])
        self.json, self.binary = json.loads(data[20 : 20 + length]), data[28 + length :]
        self.nodes = self.json["nodes"]
        self.tracks = {
            (channel["target"]["node"], channel["target"]["path"]): x["samplers"][
                channel["sampler"]
            ]
            for x in self.json.get("animations", ())
            for channel in x["channels"]
        }

    def array(self, index):
        accessor = self.json["accessors"][index]
        start = self.json["bufferViews"][accessor["bufferView"]]["byteOffset"]
        dtype = {5126: "<f4", 5123: "<u2", 5125: "<u4"}[accessor["componentType"]]
        width = 1 if accessor["type"] == "SCALAR" else int(accessor["type"][3])
        return np.frombuffer(self.binary, dtype, accessor["count"] * width, start).reshape(
            -1, width
        )

    def field(self, node, name, seconds):
        if sampler := self.tracks.get((node, name)):
            key = np.searchsorted(self.array(sampler["input"])[:, 0], seconds + 1e-4) - 1
            return self.array(sampler["output"])[max(key, 0)].astype(float)
        usual = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
        return np.array(self.nodes[node].get(name, usual[name]), float)

    def walk(self, node, seconds, above=TO_Z_UP):
        """Yield each node that is shown, with its matrix."""
        x, y, z, w = self.field(node, "rotation", seconds)
        cross, own = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]), np.eye(4)
        own[:3, :3] = (np.eye(3) + 2 * w * cross + 2 * cross @ cross) * self.field(
            node, "scale", seconds
        )
        own[:3, 3] = self.field(node, "translation", seconds)
        if own[:3, :3].any():
            yield self.nodes[node], above @ own
            for child in self.nodes[node].get("children", ()):
                yield from self.walk(child, seconds, above @ own)

    def mesh(self, index, matrix):
        """Return its points in the world, and its colour."""
        (primitive,) = self.json["meshes"][index]["primitives"]
        points = self.array(primitive["attributes"]["POSITION"]) @ matrix[:3, :3].T + matrix[:3, 3]
        paint = self.json["materials"][primitive["material"]]["pbrMetallicRoughness"]
        return points, paint["baseColorFactor"]


def shown_meshes(file, seconds, cell=0, scene_files=()):
    """Return the name, the points and the colour of each mesh, also of those in the scene."""
    poses, found = Gltf(file), []
    for node, matrix in poses.walk(poses.json["scenes"][cell]["nodes"][0], seconds):
        extras = node.get("extras", {})
        if "scene" in extras:
            scene = Gltf(scene_files[extras["scene"]])
            names = [mesh["name"] for mesh in scene.json["meshes"]]
            for fixed, place in scene.walk(scene.json["scenes"][0]["nodes"][0], 0):
                if "mesh" in fixed and fixed["extras"]["shape"] not in extras["hidden"]:
                    found.append((fixed["name"], *scene.mesh(fixed["mesh"], place)))
        elif "mesh" in extras:
            points, _ = scene.mesh(names.index(extras["mesh"]), matrix)
            found.append((node["name"], points, extras["colour"]))
        elif "mesh" in node:
            found.append((node["name"], *poses.mesh(node["mesh"], matrix)))
    return found


def extent_of(model, shape, posed):
    """Return how far one of MuJoCo's shapes reaches in the six directions, and its radius."""
    import mujoco

    kind, size = mujoco.mjtGeom(shape.type).name[7:], shape.size.astype(float)
    local = DIRECTIONS @ shape.mat.reshape(3, 3).astype(float)
    if kind == "MESH":
        reach = (posed.mesh(model.geom_dataid[shape.objid]).points @ local.T).max(0)
    elif kind == "BOX":
        reach = np.abs(local) @ size
    elif kind == "CYLINDER":
        reach = size[0] * np.hypot(*local[:, :2].T) + size[2] * np.abs(local[:, 2])
    elif kind == "CAPSULE":
        reach = size[0] + size[2] * np.abs(local[:, 2])
    elif kind in ("SPHERE", "ELLIPSOID"):
        reach = np.linalg.norm(local * size, axis=1)
    else:
        return None, 0
    radius = 0 if kind in ("MESH", "BOX") else size.max() if kind == "ELLIPSOID" else size[0]
    return reach + DIRECTIONS @ shape.pos, radius


def assert_as_in_mujoco(clip, file=None, frames=(0, -1), cell=0):
    """Each geom and site of the video's scene is there, within a millimetre, and no other."""
    import mujoco

    sidecar = read_sidecar(sidecar_of(clip.path), or_undrawn=True)
    folder, count = sidecar.data.parent, clip.num_frames
    states = StoredStates(load_numbers(sidecar.data), sidecar.replay, count, "")
    scenes = list(map(gltf.scene_of, gltf.models_in(folder, sidecar.replay)))
    for frame in (x % count for x in frames):
        posed = posed_model(load_scene(folder, states.scenes[states.scene_at(frame, cell)]))
        posed.pose(as_mapping(states.at(frame, cell)))
        model, shapes = posed.model, mujoco.MjvScene(posed.model, 50_000)
        mujoco.mjv_updateScene(model, posed.data, posed.options, None, posed.free_camera, 7, shapes)
        found = {}
        meshes = shown_meshes(file or gltf.poses_of(sidecar.data), frame / clip.fps, cell, scenes)
        for name, points, colour in meshes:
            found.setdefault(name, []).append(((points @ DIRECTIONS.T).max(0), colour))
        kinds = {int(mujoco.mjtObj.mjOBJ_GEOM): 0, int(mujoco.mjtObj.mjOBJ_SITE): model.ngeom}
        names = set()
        for shape in (
            x for x in shapes.geoms[: shapes.ngeom] if x.objtype in kinds and x.rgba[3] > 0
        ):
            own = (model.site if kinds[shape.objtype] else model.geom)(shape.objid)
            names.add(name := own.name or f"shape {kinds[shape.objtype] + shape.objid}")
            expected, radius = extent_of(model, shape, posed)
            reaches, colours = zip(*found[name], strict=True)
            if expected is not None and len(found[name]) <= 3:  # a site may share a geom's name
                errors = [np.abs(x - expected).max() for x in (*reaches, np.max(reaches, 0))]
                assert min(errors) < 1e-3 + ROUND * radius, (name, frame, errors)
            wanted = np.clip(shape.rgba[:3], 0, 1) ** 2.2
            assert np.abs(np.array(colours)[:, :3] - wanted).max(1).min() < 0.14, (name, frame)
        assert found.keys() - {"marker"} == names
