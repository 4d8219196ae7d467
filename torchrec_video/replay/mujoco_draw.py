"""Drawing MuJoCo states."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.replay.scene import MOVING_FIELDS, VISUAL_FIELDS, Scene

_DEFAULT_SIZE = 240, 320
_SOFTWARE = b"llvmpipe", b"softpipe", b"swrast", b"software"


class MujocoDraw:
    """A `draw` function. Its renderer belongs to the thread that calls `start`."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._renderer: Any = None

    def start(self) -> None:
        import mujoco

        scene, view = self._scene, self._scene.view
        try:
            self._model = model = mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": scene.model})
        except ValueError as error:
            raise ValueError(
                f"The model was saved by MuJoCo {scene.version}, and this is {mujoco.__version__} "
                f"({error}). Run `pip install mujoco=={scene.version}`."
            ) from None
        self._data, self._options = mujoco.MjData(model), mujoco.MjvOption()
        height, width = view.get("size", _DEFAULT_SIZE)
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        model.vis.global_.fovy = view.get("fovy") or model.vis.global_.fovy
        model.stat.extent = view.get("extent") or model.stat.extent
        without = set(view.get("without", ()))
        if view.get("is_plain_in_software") and _renders_in_software():  # it takes a tenth as long
            without, model.vis.quality.offsamples = {"shadows", "reflections"}, 0
        model.light_castshadow[:] *= "shadows" not in without
        model.mat_reflectance[:] *= "reflections" not in without
        for flag, value in view.get("flags", {}).items():
            self._options.flags[int(flag)] = value
        for name, groups in view.get("options", {}).items():
            getattr(self._options, name)[:] = groups
        self._free = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._free)
        for name, value in view.get("camera", {}).items():
            setattr(self._free, name, value)
        self._renderer = mujoco.Renderer(model, height, width, max(10_000, 2 * model.ngeom))

    def __call__(self, state: Any) -> Any:
        self._pose(state if isinstance(state, Mapping) else {"qpos": state})
        pictures = {}
        for camera in self._scene.view.get("cameras") or [-1]:
            self._renderer.update_scene(
                self._data, self._free if camera == -1 else camera, self._options
            )
            name = (
                self._scene.camera_names[camera]
                if camera != -1 and isinstance(camera, int)
                else camera
            )
            pictures["free" if camera == -1 else name or f"camera_{camera}"] = (
                self._renderer.render()
            )
        return pictures if len(pictures) > 1 else pictures.popitem()[1]

    def _pose(self, state: Mapping[str, np.ndarray]) -> None:
        import mujoco

        model, data = self._model, self._data
        if np.size(state.get("qpos", ())) != model.nq:
            shapes = {name: list(value.shape) for name, value in state.items()}
            raise ValueError(f"The model needs a qpos of {model.nq} numbers, and got {shapes}.")
        for name, value in state.items():
            if name in MOVING_FIELDS or name in VISUAL_FIELDS:
                field = getattr(data if name in MOVING_FIELDS else model, name)
                field[:] = np.nan_to_num(value).reshape(field.shape)
            if name in VISUAL_FIELDS:  # simulators on a GPU take none of these shortcuts
                model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        if (rest := state.get("model")) is not None:
            for field in (*(getattr(model, name) for name in VISUAL_FIELDS), self._free.lookat):
                if len(rest) >= field.size:
                    field[:], rest = rest[: field.size].reshape(field.shape), rest[field.size :]
        for stage in ("kinematics", "comPos", "camlight", "flex", "tendon"):
            getattr(mujoco, f"mj_{stage}")(model, data)


def _renders_in_software() -> bool:
    if os.environ.get("MUJOCO_GL", "").lower() != "egl":
        return os.environ.get("MUJOCO_GL", "").lower() == "osmesa"
    import mujoco
    from OpenGL import GL

    context = mujoco.GLContext(8, 8)
    context.make_current()
    name = GL.glGetString(GL.GL_RENDERER).lower()
    context.free()
    return any(word in name for word in _SOFTWARE)
