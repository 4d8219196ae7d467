"""TorchRL's own `MujocoEnv` with each of its backends, and its wrappers of Playground and Brax."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torchrec_video.simulators.fields import data_fields
from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.reader import Reader, Reading
from torchrec_video.simulators.scene import View, scene_of_model, view_of_model

# These hold the state themselves. The env inside them is only a set of functions.
STATEFUL_WRAPPERS = frozenset(("MujocoPlaygroundWrapper", "BraxWrapper"))
Arrays = Mapping[str, Any]
_brax_states: dict[int, Arrays] = {}  # by the env's id


def reader_for(env: Any) -> Reader | None:
    kinds = _torchrl_kinds(env)
    if "MujocoEnv" in kinds and env.backend_name == "mujoco":
        return _SingleReader()
    if "MujocoEnv" in kinds:
        return _BatchReader(env.mj_model, _own_view(env), lambda x: data_fields(x._backend._dx))
    if "MujocoPlaygroundWrapper" in kinds:
        model = env._env.mj_model
        return _BatchReader(model, _tracking_view(model), _playground_state)
    if "BraxWrapper" in kinds:
        model = env._env.sys.mj_model
        view = _tracking_view(model) | {"is_plain_in_software": False}  # its models are small
        return _BatchReader(model, view, lambda x: _brax_states.get(id(x), {}))
    return None


def is_brax(env: Any) -> bool:
    return "BraxWrapper" in _torchrl_kinds(env)


def note_brax_state(env: Any, result: Any, changed: Any = None) -> None:
    """Keep the state in the result of a step or a reset, as Brax has it nowhere else.

    `changed` is a mask of the envs that the result holds for, if not all.
    """
    physics = result["state", "pipeline_state"]
    names = {"qpos": "q", "mocap_pos": "mocap_pos", "mocap_quat": "mocap_quat"}
    found = {name: physics.get(key, None) for name, key in names.items()}
    state = {name: x.detach() for name, x in found.items() if x is not None and x.numel()}
    if ("state", "info", "first_pipeline_state") in result.keys(True):
        # Brax's AutoResetWrapper has put the first state in the place of the last.
        changed = ~result["done"] if changed is None else changed
    if (earlier := _brax_states.get(id(env))) is None:
        weakref.finalize(env, _brax_states.pop, id(env))
    for name, new in state.items() if earlier and changed is not None else ():
        mask = changed.reshape(*result.batch_size, *[1] * (new.ndim - result.ndim))
        state[name] = new.where(mask, earlier[name])  # type: ignore[index]
    _brax_states[id(env)] = state


def _torchrl_kinds(env: Any) -> set[str]:
    return {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("torchrl.")}


def _own_view(env: Any) -> View:
    """Its camera. Its size is left out, as that is a policy's, and tiny by default."""
    return {"cameras": [env.camera_id if env.camera_id < env.mj_model.ncam else -1]}


def _tracking_view(model: Any) -> View:
    """These envs name no camera, but most have one that follows the robot."""
    names = [model.camera(index).name for index in range(model.ncam)]
    return view_of_model(model) | ({"cameras": ["track"]} if "track" in names else {})


def _playground_state(env: Any) -> Arrays:
    state = vars(env).get("_current_state")
    return {} if state is None else data_fields(state.data)


class _SingleReader(MujocoReader):
    def physics(self, env: Any) -> tuple[Any, Any]:
        return env.mj_model, env._backend._d

    def view(self, env: Any, model: Any) -> View:
        return _own_view(env)


class _BatchReader(Reader):
    """Reads the arrays of envs that share one model, which does not change."""

    def __init__(self, model: Any, view: View, state_of: Callable[[Any], Arrays]) -> None:
        self._scene, self._state_of = scene_of_model(model, view), state_of

    def read(self, env: Any, step: int) -> Reading:
        moving, dims = self._state_of(env), len(env.batch_size)
        if dims != 1:
            moving = {name: x.reshape(-1, *x.shape[dims:]) for name, x in moving.items()}
        return Reading(self._scene, {}, moving, is_batch=True)
