"""TorchRL's own `MujocoEnv` with each of its backends, and its wrappers of Playground and Brax."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from torchrec_video.simulators.fields import data_fields
from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.reader import Reader, Reading
from torchrec_video.simulators.scene import View, scene_of_model, view_of_model

if TYPE_CHECKING:  # any env's worker imports this file, and may have no other need for torch
    from mujoco import MjData, MjModel
    from torch import Tensor

# These hold the state themselves. The env inside them is only a set of functions.
STATEFUL_WRAPPERS = frozenset(("MujocoPlaygroundWrapper", "BraxWrapper"))
Arrays = Mapping[str, Any]  # of torch or of JAX, by the name of their field in `MjData`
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


def is_brax(env: object) -> bool:
    return "BraxWrapper" in _torchrl_kinds(env)


def note_brax_state(env: object, result: Any, changed: Tensor | None = None) -> None:
    """Keep the state in the result of a step or a reset, as Brax has it nowhere else.

    `changed` is a mask of the envs that the result holds for, if not all.
    """
    physics = result["state", "pipeline_state"]
    names = {"qpos": "q", "mocap_pos": "mocap_pos", "mocap_quat": "mocap_quat"}
    found = {name: physics.get(key, None) for name, key in names.items()}
    state = {name: x.detach() for name, x in found.items() if x is not None and x.numel()}
    has_auto_reset = ("state", "info", "first_pipeline_state") in result.keys(True)
    if has_auto_reset and changed is None:
        # Brax's AutoResetWrapper has put the first state in the place of the last.
        changed = ~result["done"]
    earlier = _brax_states.get(id(env))
    if earlier is None:
        weakref.finalize(env, _brax_states.pop, id(env))
    if earlier and changed is not None:
        for name, new in state.items():
            ones = [1] * (new.ndim - result.ndim)
            mask = changed.reshape(*result.batch_size, *ones)
            state[name] = new.where(mask, earlier[name])
    _brax_states[id(env)] = state


def _torchrl_kinds(env: object) -> set[str]:
    """Return the names of those of the env's classes that are TorchRL's."""
    return {kind.__name__ for kind in type(env).__mro__ if kind.__module__.startswith("torchrl.")}


def _own_view(env: Any) -> View:
    """Return the view of a `MujocoEnv`'s camera.

    Its size is left out, as that is a policy's, and tiny by default.
    """
    has_camera = env.camera_id < env.mj_model.ncam
    return {"cameras": [env.camera_id if has_camera else -1]}


def _tracking_view(model: MjModel) -> View:
    """Return a view that follows the robot. These envs name no camera, but most have a "track"."""
    names = [model.camera(index).name for index in range(model.ncam)]
    view = view_of_model(model)
    if "track" in names:
        view["cameras"] = ["track"]
    return view


def _playground_state(env: object) -> Arrays:
    """Return the moving arrays of Playground's wrapper, which has none before its first reset."""
    state = vars(env).get("_current_state")
    return {} if state is None else data_fields(state.data)


class _SingleReader(MujocoReader):
    """Reads a `MujocoEnv` whose backend is MuJoCo itself."""

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        return env.mj_model, env._backend._d

    def view(self, env: Any, model: MjModel) -> View:
        return _own_view(env)


class _BatchReader(Reader):
    """Reads the arrays of envs that share one model, which does not change."""

    def __init__(self, model: MjModel, view: View, state_of: Callable[[Any], Arrays]) -> None:
        self._scene = scene_of_model(model, view)
        self._state_of = state_of

    def read(self, env: Any, step: int) -> Reading:
        moving = self._state_of(env)
        dims = len(env.batch_size)
        if dims != 1:
            moving = {name: x.reshape(-1, *x.shape[dims:]) for name, x in moving.items()}
        return Reading(self._scene, {}, moving, is_batch=True)
