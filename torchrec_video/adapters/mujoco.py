"""Finding the model, the camera and the states of the MuJoCo envs in any batch.

A batch's workers import this, and may have no other need of torch.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from torchrec_video.replay.scene import MOVING_FIELDS, VISUAL_FIELDS, Scene, scene_of_model

Question = Callable[[Any], Any]  # for one simulator
_METHOD = "torchrec_video_ask"
_REMEMBERED = "_torchrec_video_model"
_CAMERA_FIELDS = "azimuth", "distance", "elevation"


class EachEnv(dict[str, Any]):
    """Arrays with one row for each env, whatever the batch's own dimensions are."""


class MujocoStates:
    """A `state` function. Its first call also finds the scene."""

    def __init__(self, steps: Callable[[], int], on_scene: Callable[[Scene], None]) -> None:
        self._steps, self._on_scene = steps, on_scene
        self.has_scene = False

    def __call__(self, env: Any) -> EachEnv:
        if not self.has_scene:
            self._on_scene(ask(env, _scene, only_first=True)[0])
            self.has_scene = True
        states = ask(env, functools.partial(_state, self._steps()))
        if isinstance(states[0], EachEnv):
            return states[0]
        return EachEnv({name: np.array([state[name] for state in states]) for name in states[0]})


def data_fields(state: Any) -> Any:
    """The arrays that a picture needs, if this is `MjData` or the like, or a list of those."""
    if isinstance(state, list) and state and hasattr(state[0], "qpos"):
        return list(map(data_fields, state))
    if isinstance(state, Mapping) or not hasattr(state, "qpos"):
        return state
    fields = {name: getattr(state, name, None) for name in MOVING_FIELDS}
    return {name: x for name, x in fields.items() if x is not None and 0 not in x.shape}


def ask(env: Any, question: Question, only_first: bool = False) -> list[Any]:
    """The answer of each simulator in an env, also of those in other processes."""
    kinds = _kinds(env.__class__)
    if "EnvBase" not in kinds and (base := getattr(env, "unwrapped", env)) is not env:
        return ask(base, question, only_first)
    if "TransformedEnv" in kinds:
        members = [env.base_env]
    elif "SerialEnv" in kinds:
        members = _torchrl().serial_workers(env)
    elif kinds & {"SyncVectorEnv", "DummyVecEnv"}:
        return [question(member.unwrapped) for member in env.envs[: only_first or None]]
    elif kinds & {"ParallelEnv", "AsyncVectorEnv", "SubprocVecEnv"}:
        return [x for answers in _in_workers(env, kinds, question, only_first) for x in answers]
    elif "EnvBase" in kinds and _torchrl().wrapped_env(env) is not None:
        members = [_torchrl().wrapped_env(env)]
    else:
        return [question(env)]
    return [
        x for member in members[: only_first or None] for x in ask(member, question, only_first)
    ]


def _torchrl() -> Any:
    from torchrec_video.adapters.torchrl import internals

    return internals


@functools.cache
def _kinds(kind: type) -> frozenset[str]:
    return frozenset(parent.__name__ for parent in kind.__mro__)


def _in_workers(env: Any, kinds: frozenset[str], question: Question, only_first: bool) -> Any:
    """These batches can only call a worker's methods, so its env first gets one that can ask."""
    if "ParallelEnv" in kinds:
        call = functools.partial(_torchrl().call_workers, env)
    else:
        call = env.call if "AsyncVectorEnv" in kinds else env.env_method
    call("__eq__", _AddsMethod()) if only_first or not vars(env).get(_METHOD) else None
    vars(env)[_METHOD] = "ParallelEnv" not in kinds  # whose workers can be started anew
    answers = call(_METHOD, question, only_first)
    if failures := [answer for answer in answers if isinstance(answer, Exception)]:
        raise failures[0]
    return answers


class _AddsMethod:
    def __reduce__(self) -> tuple[Any, ...]:
        return _add_method, ()


def _add_method() -> None:
    for module, name in (("gymnasium", "Env"), ("torchrl.envs", "EnvBase")):
        if module in sys.modules:
            setattr(getattr(sys.modules[module], name), _METHOD, _answer)


def _answer(env: Any, question: Question, only_first: bool) -> Any:
    try:
        return ask(env, question, only_first)
    except Exception as error:  # raising would end the worker
        return error


def _scene(env: Any) -> Scene:
    if hasattr(getattr(env, "sim", None), "mj_model"):
        return _mjlab_scene(env)
    model, _ = _model_and_data(env)
    import mujoco

    if (renderer := getattr(env, "mujoco_renderer", None)) is None:  # dm_control
        flags = {int(mujoco.mjtVisFlag.mjVIS_RANGEFINDER): False}
        return scene_of_model(model, cameras=[0 if model.ncam else -1], flags=flags)
    given = renderer.default_cam_config or {}
    camera = {"distance": model.stat.extent, "azimuth": 90.0, "elevation": -45.0}
    camera |= {name: float(given[name]) for name in _CAMERA_FIELDS if name in given}
    chosen = getattr(renderer, "camera_id", None)
    if chosen is None:  # before Gymnasium 1.0
        name = env.camera_name or "track"
        chosen = env.camera_id or mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name)
    flags = {int(flag): bool(value) for flag, value in getattr(renderer, "_vopt", {}).items()}
    size = [int(env.height), int(env.width)]
    return scene_of_model(model, cameras=[int(chosen)], camera=camera, flags=flags, size=size)


def _mjlab_scene(env: Any) -> Scene:
    import mujoco

    viewer, entities = env.cfg.viewer, env.scene.entities
    robot = entities.get(viewer.entity_name) or entities.get("robot") or [*entities.values()][-1]
    camera = {name: float(getattr(viewer, name)) for name in _CAMERA_FIELDS}
    camera["type"] = int(mujoco.mjtCamera.mjCAMERA_TRACKING)
    camera["trackbodyid"] = int(robot.indexing.root_body_id)
    groups = {"geomgroup": "geom_group", "sitegroup": "site_group"}
    return scene_of_model(
        env.sim.mj_model,
        size=[viewer.height, viewer.width],
        camera=camera,
        fovy=viewer.fovy,
        extent=max(4.0, 1.5 * viewer.distance),  # of the whole terrain, shadows would be coarse
        options={a: list(getattr(viewer, b)) for a, b in groups.items() if hasattr(viewer, b)},
        without=[x for x in ("shadows", "reflections") if not getattr(viewer, f"enable_{x}")],
        is_plain_in_software=True,
    )


def _model_and_data(env: Any) -> tuple[Any, Any]:
    if "mujoco_renderer" in (own := vars(env)):
        return own["model"], own["data"]
    owner = getattr(env, "physics", env)
    model, data = getattr(owner, "model", None), getattr(owner, "data", None)
    if not (hasattr(data, "qpos") and hasattr(model, "geom_rgba")):
        raise TypeError(
            f"Replay.mujoco() finds no MuJoCo model in {type(env).__name__}. Say how to read and "
            "draw a state: Replay(draw, state=lambda env: env.state), where draw(state) returns "
            "one env's picture."
        )
    return getattr(model, "ptr", model), data


def _state(step: int, env: Any) -> dict[str, Any]:
    sim: Any = getattr(env, "sim", None)
    if hasattr(sim, "mj_model"):  # mjlab
        moving = MOVING_FIELDS if sim.mj_model.nmocap else MOVING_FIELDS[:1]
        state = EachEnv({name: getattr(sim.data, name)[:] for name in moving})
        own = (name for name in VISUAL_FIELDS if name in sim.expanded_fields)
        state.update({name: getattr(sim.model, name)[:] for name in own})
        return state
    model, data = _model_and_data(env)
    # Copying the model takes a third of a step, so it is done only if a reset may have come.
    own, now = vars(env), data.time
    then, time, vector = own.get(_REMEMBERED) or (step, now, None)
    if step > then + 1 or not now > time:
        parts = [getattr(model, name).ravel() for name in VISUAL_FIELDS]
        vector = np.concatenate([*parts, _free_cameras_target(env, vector)])
    own[_REMEMBERED] = step, now, vector
    mocap = {name: getattr(data, name) for name in MOVING_FIELDS[1:]} if model.nmocap else {}
    return {"qpos": data.qpos, "model": vector, **mocap}


def _free_cameras_target(env: Any, earlier: np.ndarray | None) -> Any:
    """Gymnasium aims at the middle of the first pose that it renders."""
    if (renderer := getattr(env, "mujoco_renderer", None)) is None:
        return []
    if renderer.viewer is not None:
        return renderer.viewer.cam.lookat
    middle = np.median(env.data.geom_xpos, 0) if earlier is None else earlier[-3:]
    return (renderer.default_cam_config or {}).get("lookat", middle)
