"""Isaac Lab, for which MuJoCo only draws: the shapes are USD's, and a state is each body's pose."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from torchrec_video.simulators.isaac_assets import Asset, assets_of, is_proxy
from torchrec_video.simulators.isaac_parts import env_origins, env_parts
from torchrec_video.simulators.isaac_shapes import StageShapes
from torchrec_video.simulators.layers import weakly
from torchrec_video.simulators.reader import Reader, Reading
from torchrec_video.simulators.scene import MarkerView, Scene, View
from torchrec_video.simulators.shapes import file_of
from torchrec_video.simulators.task_markers import Kinds, Marker, Read, TaskMarkers, sphere


def reader_for(env: object) -> Reader | None:
    return IsaacLabReader(env) if is_isaac_lab(env) else None


def is_isaac_lab(env: object) -> bool:
    """Say whether this is an unwrapped env of Isaac Lab."""
    # It asks for no attribute of the env, as TorchRL's batches seem to have every one.
    scene = getattr(env, "__dict__", {}).get("scene")
    return hasattr(scene, "rigid_object_collections")


class IsaacLabReader(Reader):
    """Reads the scene's shapes once, and the poses of all envs' bodies on every step.

    It reads only what Newton and PhysX share: the stage, and the assets' public data.
    """

    def __init__(self, env: Any) -> None:
        self._assets = assets_of(env.scene, [])
        self._held: dict[str, np.ndarray] = {}
        self._warnings: tuple[str, ...] = ()
        file = b""
        try:
            file = self._read_stage(env.scene)
        except Exception as error:
            self._warnings = (
                f"Replay.mujoco cannot read this Isaac Lab scene ({error!r}), so its clips stay as "
                "states, with their numbers. To draw them, call redraw(folder, Replay(draw)) with "
                "a function of your own.",
            )
        self._markers = TaskMarkers(env, "_debug_vis_callback", _marker_kinds(self._assets))
        view = _view(env.scene, self._assets) | {"markers": self._markers.described}
        labels = {f"state/poses/{asset.name}": asset.bodies for asset in self._assets}
        digest = hashlib.blake2s(file, digest_size=6).hexdigest()
        self._scene = Scene(file, digest, version="", camera_names=[], view=view, labels=labels)

    def read(self, env: Any, step: int) -> Reading:
        moving = {"poses": {asset.name: asset.poses(env.scene) for asset in self._assets}}
        markers = functools.partial(self._markers.read, weakly(env))
        is_batch = True
        return Reading(self._scene, self._held, moving, self._warnings, is_batch, markers)

    def _read_stage(self, scene: Any) -> bytes:
        """Return the file of the stage's shapes, and note which of them each env has, and where."""
        parts = env_parts(scene)
        self._assets = assets_of(scene, parts)
        stage = StageShapes(scene, self._assets, parts)
        if not any(shape.body >= 0 for shape in stage.shapes):
            raise LookupError("no asset's body has a shape in the stage")
        self._held["origin"] = env_origins(scene)
        self._held["variants"] = np.array([x.variants for x in parts], np.int32).T
        lacking = [*stage.left_out]
        lacking += [f"the changes of {name}" for name in getattr(scene, "visual_materials", ())]
        if lacking:
            self._warnings = (
                "Replay.mujoco draws only the rigid shapes of Isaac Lab's assets and of what "
                f"stands still, so the clips lack {', '.join(lacking)}.",
            )
        return file_of(stage.shapes)


def _view(scene: Any, assets: list[Asset]) -> View:
    """Return a view that follows the robot, unless its base is fixed."""
    robots = [x for x in assets if x.name in scene.articulations]
    fixed = [x for x in robots if scene[x.name].is_fixed_base]
    is_version_2 = not all(is_proxy(getattr(scene[x.name].data, x.poses_name)) for x in assets)
    view: View = {
        "bodies": {asset.name: asset.bodies for asset in assets},
        "quaternions": "wxyz" if is_version_2 else "xyzw",
        "fixed_bodies": [asset.first_body for asset in fixed],
        "is_plain_in_software": True,
    }
    if robots:
        names = [robot.name for robot in robots]
        followed = "robot" if "robot" in names else names[0]
        if not scene[followed].is_fixed_base:
            view["followed"] = followed
    return view


def _marker_kinds(assets: list[Asset]) -> Kinds:
    """Return what gives the markers of each of Isaac Lab's commands."""

    def velocity(term: Any) -> list[Marker]:
        (asset,) = (x for x in assets if x.name == term.cfg.asset_name)
        view: MarkerView = {
            "kind": "velocity",
            "body": asset.first_body + 1,  # MuJoCo's first body is the world
            "turns_in_world": True,
            "scale": 0.5,
            "height": 1.0,
        }
        reads: dict[str, Read] = {
            "command": lambda env, term: term.command,
            "qvel": lambda env, term: asset.read(env.scene, "root_com_vel_w"),
        }
        return [Marker(view, reads)]

    def goal(radius: float, name: str) -> Callable[[Any], list[Marker]]:
        marker = sphere(radius, (0.1, 0.9, 0.1, 0.6), lambda env, term: getattr(term, name)[:, :3])
        return lambda term: [marker]

    return {
        "UniformVelocityCommand": velocity,
        "UniformPose2dCommand": goal(0.15, "pos_command_w"),
        "UniformPoseCommand": goal(0.03, "pose_command_w"),
        "ObjectUniformPoseCommand": goal(0.03, "pose_command_w"),
    }
