"""mjlab, whose envs are the worlds of one simulation on a device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from torchrec_video.simulators.fields import INERTIAL_FIELDS, MODEL_FIELDS, MOVING_FIELDS
from torchrec_video.simulators.layers import weakly
from torchrec_video.simulators.reader import Reader, Reading
from torchrec_video.simulators.scene import MarkerView, View, following, scene_of_model
from torchrec_video.simulators.task_markers import Marker, Read, TaskMarkers, sphere

if TYPE_CHECKING:  # any env's worker imports this file, and may have no other need for torch
    from torch import Tensor


def reader_for(env: object) -> Reader | None:
    is_mjlab = hasattr(getattr(env, "sim", None), "expanded_fields")
    return MjlabReader(env) if is_mjlab else None


class MjlabReader(Reader):
    """Reads all worlds at once, and leaves their arrays on the device.

    Of the model's fields that differ by world, those that are drawn are read on every step. A
    kernel may write to them at any time, and to look for a change would wait for the device.
    """

    def __init__(self, env: Any) -> None:
        sim = env.sim
        self._markers = TaskMarkers(env, "_debug_vis_impl", _MARKER_KINDS)
        view = _view(env) | {"markers": self._markers.described}
        self._scene = scene_of_model(sim.mj_model, view)
        self._moving = MOVING_FIELDS if sim.mj_model.nmocap else ("qpos",)
        self._expanded = set(sim.expanded_fields)  # the model's fields that differ by world
        self._drawn: list[str] = []
        self._held: dict[str, np.ndarray] = {}
        for name in MODEL_FIELDS:
            if name not in self._expanded:
                continue
            if name in INERTIAL_FIELDS:
                self._held[name] = _on_host(getattr(sim.model, name)[:])
            else:
                self._drawn.append(name)
        if "trackbodyid" not in self._scene.view["camera"]:
            self._held["lookat"] = _lookat_of_each_env(env)

    def read(self, env: Any, step: int) -> Reading:
        sim = env.sim
        moving = {name: getattr(sim.data, name)[:] for name in self._moving}
        for name in self._drawn:
            moving[name] = getattr(sim.model, name)[:]
        warnings: tuple[str, ...] = ()
        if len(sim.expanded_fields) > len(self._expanded):
            warnings = tuple(
                f"{name} has differed by env only since the first reset, so the clips of "
                "Replay.mujoco lack its changes. Expand that field before the first reset."
                for name in MODEL_FIELDS
                if name in sim.expanded_fields and name not in self._expanded
            )
        markers = functools.partial(self._markers.read, weakly(env))
        is_batch = True
        return Reading(self._scene, self._held, moving, warnings, is_batch, markers)


def _on_host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy().copy()


def _lookat_of_each_env(env: Any) -> np.ndarray:
    """Return the viewer's `lookat`, moved to each env.

    From one place, a camera would see only the few envs around the viewer's own.
    """
    viewer = env.cfg.viewer
    origins = _on_host(env.scene.env_origins)
    viewers_origin = origins[np.clip(viewer.env_idx, 0, len(origins) - 1)]
    return np.asarray(viewer.lookat) + origins - viewers_origin


def _view(env: Any) -> View:
    """Return the view that the env's `cfg.viewer` describes."""
    viewer = env.cfg.viewer
    camera = {name: float(getattr(viewer, name)) for name in ("azimuth", "distance", "elevation")}
    if viewer.origin_type.name != "WORLD":
        camera |= following(_followed_body(viewer, env.scene.entities))
    groups = {}
    for option, name in ("geomgroup", "geom_group"), ("sitegroup", "site_group"):
        if hasattr(viewer, name):
            groups[option] = list(getattr(viewer, name))
    return {
        "size": [viewer.height, viewer.width],
        "camera": camera,
        "fovy": viewer.fovy,
        # With that of the whole terrain, shadows would be coarse.
        "extent": max(4.0, 1.5 * viewer.distance),
        "options": groups,
        "without": [x for x in ("shadows", "reflections") if not getattr(viewer, f"enable_{x}")],
        "is_plain_in_software": True,
    }


def _followed_body(viewer: Any, entities: dict[str, Any]) -> int:
    """Return the body that the viewer names, or else the root of its entity.

    If it names no entity, that is the robot, or else the last one.
    """
    entity = entities.get(viewer.entity_name) or entities.get("robot")
    if not entity:
        entity = list(entities.values())[-1]
    if viewer.origin_type.name == "ASSET_ROOT" or viewer.body_name not in entity.body_names:
        return entity.indexing.root_body_id
    return entity.indexing.bodies[entity.body_names.index(viewer.body_name)].id


def _velocity(term: Any) -> list[Marker]:
    """Return the arrows of the commanded and the actual velocity."""
    indexing = term.robot.indexing
    first = int(indexing.free_joint_v_adr[0])
    view: MarkerView = {
        "kind": "velocity",
        "body": int(indexing.root_body_id),
        "scale": float(term.cfg.viz.scale),
        "height": float(term.cfg.viz.z_offset),
    }
    reads: dict[str, Read] = {
        "command": lambda env, term: term.command,
        "qvel": lambda env, term: env.sim.data.qvel[:, first : first + 6],
    }
    return [Marker(view, reads)]


def _lifting(term: Any) -> list[Marker]:
    """Return a ball at the goal."""
    return [sphere(0.03, term.cfg.viz.target_color, lambda env, term: term.target_pos)]


def _lifting_one_of_many(term: Any) -> list[Marker]:
    """Return a ball at the goal, and a small one above the cube that is to be lifted."""
    goal = sphere(0.03, (1, 0.5, 0, 0.3), lambda env, term: term.target_pos)
    cube = sphere(0.01, (1, 0, 0, 1), lambda env, term: term.target_object_pos())
    cube.view["height"] = 0.04
    return [goal, cube]


def _motion(term: Any) -> list[Marker]:
    """Return a see-through robot in the reference pose."""
    indexing = term.robot.indexing
    view: MarkerView = {
        "kind": "pose",
        "colour": list(map(float, term.cfg.viz.ghost_color)),
        "qpos": [*indexing.free_joint_q_adr.tolist(), *indexing.joint_q_adr.tolist()],
    }
    reads: dict[str, Read] = {
        "position": lambda env, term: term.body_pos_w[:, 0],
        "rotation": lambda env, term: term.body_quat_w[:, 0],
        "joints": lambda env, term: term.joint_pos,
    }
    return [Marker(view, reads)]


_MARKER_KINDS = {
    "UniformVelocityCommand": _velocity,
    "LiftingCommand": _lifting,
    "MultiCubeLiftingCommand": _lifting_one_of_many,
    "MotionCommand": _motion,
}
