"""Envs with Gymnasium's `MujocoRenderer`: its own, Gymnasium-Robotics, Meta-World and MyoSuite."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from torchrec_video.simulators.model_watch import ModelWatch
from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.reader import OWN_STATE, Reading
from torchrec_video.simulators.scene import View

if TYPE_CHECKING:
    from mujoco import MjData, MjModel, MjvOption

_ANGLES = "azimuth", "elevation", "distance"
_GROUPS = "geomgroup", "sitegroup", "tendongroup", "skingroup", "flexgroup"
_MARKERS = (
    "This env adds markers or text to its viewer, which the clips of Replay.mujoco lack. "
    + OWN_STATE
)


def reader_for(env: object) -> MujocoReader | None:
    if getattr(env, "__dict__", {}).get("mujoco_renderer") is not None:
        return GymnasiumReader(env)
    is_myosuite = hasattr(type(env), "render_camera") and hasattr(env, "data")
    return MyoSuiteReader(env) if is_myosuite else None


class GymnasiumReader(MujocoReader):
    """Shows an env as its renderer would, and follows that renderer's viewer once there is one."""

    renderer_name = "mujoco_renderer"

    def __init__(self, env: object) -> None:
        super().__init__()
        self._has_callback = hasattr(type(env), "_render_callback")
        self._twin: _Twin | None = None
        self._viewer: Any = None  # there is one once the env has rendered
        self._first_lookat: list[float] = []

    def read(self, env: Any, step: int) -> Reading:
        renderer = getattr(env, self.renderer_name, None)
        viewer = None if renderer is None else renderer.viewer
        self._viewer = viewer
        if viewer is None:
            return super().read(env, step)
        if viewer._markers or viewer._overlays:
            self.warn(_MARKERS)
        reading = super().read(env, step)
        angles = np.array([getattr(viewer.cam, name) for name in _ANGLES])
        return reading._replace(moving={**reading.moving, "camera": angles})

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        return env.model, env.data

    def view(self, env: Any, model: MjModel) -> View:
        import mujoco

        renderer = env.mujoco_renderer
        chosen = getattr(renderer, "camera_id", None)
        if chosen is None:  # before Gymnasium 1.0
            chosen = getattr(env, "camera_id", None)
        if chosen is None:
            name = getattr(env, "camera_name", None) or "track"
            chosen = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, name)
        size = [int(getattr(renderer, x, None) or getattr(env, x)) for x in ("height", "width")]
        view = self._options(model, renderer.default_cam_config, getattr(renderer, "_vopt", {}))
        return view | {"cameras": [int(chosen)], "size": size}

    def lookat(self, env: Any, data: MjData) -> Sequence[float]:
        """Return where Gymnasium aims: by default at the middle of the first pose it renders."""
        if self._viewer is not None:
            return self._viewer.cam.lookat.tolist()
        if not self._first_lookat:
            config = getattr(getattr(env, self.renderer_name, None), "default_cam_config", None)
            lookat = (config or {}).get("lookat", np.median(data.geom_xpos, 0))
            self._first_lookat = list(map(float, lookat))
        return self._first_lookat

    def as_rendered(self, env: Any, watch: ModelWatch, data: MjData) -> tuple[ModelWatch, MjData]:
        if not self._has_callback:
            return watch, data
        if self._twin is None or self._twin.original is not watch:
            self._twin = _Twin(env, watch)
        return self._twin.after_callback(env, data)

    def _options(
        self, model: MjModel, config: dict[str, Any] | None, given_flags: dict[int, bool]
    ) -> View:
        """Return the free camera, and those of the viewer's options that differ from the defaults.

        The others are left out so that the env's first render changes nothing in the view.
        """
        camera = {"azimuth": 90.0, "elevation": -45.0, "distance": model.stat.extent}
        camera |= {name: float(value) for name, value in (config or {}).items() if name in _ANGLES}
        usual, usual_effects = _defaults()
        flags = {int(flag): bool(value) for flag, value in given_flags.items()}
        effects: dict[int, bool] = {}
        groups: dict[str, list[int]] = {}
        viewer = self._viewer
        if viewer is not None:
            flags = dict(enumerate(map(bool, viewer.vopt.flags)))
            effects = dict(enumerate(map(bool, viewer.scn.flags)))
            groups = {name: getattr(viewer.vopt, name).tolist() for name in _GROUPS}
        return {
            "camera": camera,
            "flags": {flag: x for flag, x in flags.items() if x != usual.flags[flag]},
            "effects": {flag: x for flag, x in effects.items() if x != usual_effects[flag]},
            "options": {name: x for name, x in groups.items() if x != list(getattr(usual, name))},
        }


class MyoSuiteReader(GymnasiumReader):
    """Reads a MyoSuite env, which makes its renderer only at its first `render`."""

    renderer_name = "_mujoco_renderer"

    def view(self, env: Any, model: MjModel) -> View:
        view = self._options(model, config=None, given_flags={})
        return view | {"cameras": [env.render_camera or -1], "size": [480, 640]}


class _Twin:
    """Runs an env's `_render_callback` on a twin that has copies of the model and the data.

    Gymnasium-Robotics places its goals there. It also calls `mj_forward`, which could change the
    run if it were called on the env itself.
    """

    def __init__(self, env: object, watch: ModelWatch) -> None:
        self.original = watch
        self._watch = ModelWatch(copy.copy(watch.model))
        # Its end must not close the renderer that it shares with the env.
        self._kind = type(type(env).__name__, (type(env),), {"__del__": lambda twin: None})
        self._random = copy.deepcopy(vars(env).get("_np_random"))

    def after_callback(self, env: object, data: MjData) -> tuple[ModelWatch, MjData]:
        """Return the copies of the model and the data, as the callback leaves them."""
        self._watch.copy_from(self.original)
        twin: Any = object.__new__(self._kind)
        own = {"model": self._watch.model, "data": copy.copy(data), "_np_random": self._random}
        vars(twin).update(vars(env), **own)
        twin._render_callback()
        return self._watch, twin.data


class _Defaults(NamedTuple):
    """Holds what MuJoCo shows unless it is told otherwise."""

    options: MjvOption
    effects: list[int]  # the flags of an `MjvScene`


@functools.cache
def _defaults() -> _Defaults:
    import mujoco

    return _Defaults(mujoco.MjvOption(), [int(row[1]) for row in mujoco.mjRNDSTRING])
