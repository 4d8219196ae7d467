"""Posing and drawing one MuJoCo scene, in the drawing process."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.adapters.simulators.fields import (
    DYNAMIC_FIELDS,
    MODEL_FIELDS,
    MOVING_FIELDS,
    VISUAL_FIELDS,
    arrays_of,
)
from torchrec_video.adapters.simulators.scene import Scene, needs_dynamics
from torchrec_video.states.markers import Markers

_DEFAULT_SIZE = 240, 320
_SOFTWARE = b"llvmpipe", b"softpipe", b"swrast", b"software"


class CannotDraw(Exception):
    """Its message says all that a user needs, so no traceback is shown."""


class Renderer:
    """For one scene."""

    def __init__(self, model: Any, scene: Scene) -> None:
        import mujoco

        view = scene.view
        self._cameras = _camera_ids(scene)
        self._size = height, width = view.get("size", _DEFAULT_SIZE)
        model.vis.global_.offheight, model.vis.global_.offwidth = height, width
        model.vis.global_.fovy = view.get("fovy") or model.vis.global_.fovy
        for name in view.keys() & {"extent", "center", "meansize"}:
            setattr(model.stat, name, view[name])  # type: ignore[literal-required]
        # Its bounding boxes are those of the sizes that the model was compiled with.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        without = set(view.get("without", ()))
        if view.get("is_plain_in_software") and _renders_in_software():  # it takes a tenth as long
            without, model.vis.quality.offsamples = {"shadows", "reflections"}, 0

        self._shapes = mujoco.MjvScene(model, max(10_000, 2 * (model.ngeom + model.nsite)))
        self._shapes.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = "shadows" not in without
        self._shapes.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = "reflections" not in without
        for flag, value in view.get("effects", {}).items():
            self._shapes.flags[int(flag)] = value
        self._options = mujoco.MjvOption()
        for flag, value in view.get("flags", {}).items():
            self._options.flags[int(flag)] = value
        for name, groups in view.get("options", {}).items():
            getattr(self._options, name)[:] = groups
        self._free = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._free)
        for name, value in view.get("camera", {}).items():
            setattr(self._free, name, value)

        self._model, self._data = model, mujoco.MjData(model)
        self._markers = None if view.get("hides_markers") else Markers(model, view)
        self._needs_dynamics = needs_dynamics(model, view)
        self._visual = arrays_of(model, VISUAL_FIELDS)
        self._appearance = arrays_of(model, view.get("appearance", ()))
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)

    def free(self) -> None:
        self._context.free()

    def draw(self, state: Any) -> Any:
        state = state if isinstance(state, Mapping) else {"qpos": state}
        self._pose(state)
        pictures = {name: self._picture(camera, state) for name, camera in self._cameras.items()}
        return pictures if len(pictures) > 1 else pictures.popitem()[1]

    def _picture(self, camera_id: int, state: Mapping[str, Any]) -> np.ndarray:
        import mujoco

        camera = self._free
        if camera_id != -1:
            camera = mujoco.MjvCamera()
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        everything, (height, width) = mujoco.mjtCatBit.mjCAT_ALL, self._size
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, camera, everything, self._shapes
        )
        self._add_shapes(state)
        frame, pixels = mujoco.MjrRect(0, 0, width, height), np.empty((height, width, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(frame, self._shapes, self._context)
        mujoco.mjr_readPixels(pixels, None, frame, self._context)
        return pixels[::-1]

    def _add_shapes(self, state: Mapping[str, Any]) -> None:
        """Those that are not the model's."""
        if self._markers:
            self._markers.add(self._shapes, self._data, state)

    def _pose(self, state: Mapping[str, np.ndarray]) -> None:
        import mujoco

        model, data, camera = self._model, self._data, self._free
        if np.size(state.get("qpos", ())) != model.nq:
            shapes = {name: list(np.shape(value)) for name, value in state.items()}
            raise CannotDraw(f"The model needs a qpos of {model.nq} numbers, and got {shapes}.")
        # A vector of another length is that of another model than the one that the user gave.
        for fields in (self._visual, [*self._visual, camera.lookat]):
            _split_into(fields, state.get("model"))
        _split_into(self._appearance, state.get("appearance"))
        for name, value in state.items():
            if name in MOVING_FIELDS or (name in DYNAMIC_FIELDS and self._needs_dynamics):
                _set_field(data, name, value)
            elif name in MODEL_FIELDS:
                _set_field(model, name, value)
                # Simulators on a GPU take none of these shortcuts.
                model.body_sameframe[:] = model.geom_sameframe[:] = model.site_sameframe[:] = 0
        _split_into([camera.lookat], state.get("lookat"))
        if np.size(state.get("camera", ())) == 3:
            camera.azimuth, camera.elevation, camera.distance = state["camera"]
        stages = "kinematics", "comPos", "camlight", "flex", "tendon"
        for stage in ("forward",) if self._needs_dynamics else stages:
            getattr(mujoco, f"mj_{stage}")(model, data)


def _set_field(owner: Any, name: str, value: np.ndarray) -> None:
    (field,) = arrays_of(owner, [name])
    if value.size != field.size:
        raise CannotDraw(f"The model needs a {name} of {field.size} numbers, and got {value.size}.")
    field[...] = np.nan_to_num(value).reshape(field.shape)


def _split_into(fields: list[np.ndarray], numbers: np.ndarray | None) -> None:
    """If they are just as many as the fields hold."""
    if numbers is not None and numbers.size == sum(field.size for field in fields):
        numbers = numbers.ravel()
        for field in fields:
            field[...], numbers = numbers[: field.size].reshape(field.shape), numbers[field.size :]


def _camera_ids(scene: Scene) -> dict[str, int]:
    """By the names that their pictures get."""
    cameras, names = scene.view.get("cameras") or [-1], scene.camera_names
    try:
        scene.check_cameras(cameras)
    except ValueError as error:
        raise CannotDraw(str(error)) from None
    ids = [names.index(camera) if isinstance(camera, str) else camera for camera in cameras]
    return {"free" if x == -1 else names[x] or f"camera_{x}": x for x in ids}


def _renders_in_software() -> bool:
    if os.environ.get("MUJOCO_GL", "").lower() != "egl":
        return os.environ.get("MUJOCO_GL", "").lower() == "osmesa"
    from OpenGL import GL

    name = GL.glGetString(GL.GL_RENDERER).lower()
    return any(word in name for word in _SOFTWARE)
