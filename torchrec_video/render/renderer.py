"""Posing and drawing one MuJoCo scene, in the drawing process."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.render import cameras
from torchrec_video.render.between import Between, state_between
from torchrec_video.render.framing import Framing, around
from torchrec_video.render.looks import FullLook, StudioLook, ground_of
from torchrec_video.render.markers import Markers
from torchrec_video.render.several_poses import Layer, SeveralPoses, joined
from torchrec_video.simulators.fields import (
    DYNAMIC_FIELDS,
    MODEL_FIELDS,
    MOVING_FIELDS,
    VISUAL_FIELDS,
    arrays_of,
)
from torchrec_video.simulators.scene import Scene, needs_dynamics

_DEFAULT_SIZE = 240, 320
_NEAREST, _FURTHEST = 0.05, 20.0  # times the distance of a camera that was moved
_SOFTWARE = b"llvmpipe", b"softpipe", b"swrast", b"software"


class CannotDraw(Exception):
    """Its message says all that a user needs, so no traceback is shown."""


class Renderer:
    """For one scene."""

    def __init__(self, model: Any, scene: Scene) -> None:
        import mujoco

        self._model, self._data, view = model, mujoco.MjData(model), scene.view
        self._asked = view.get("moved_camera", {})
        try:
            self._cameras = _camera_ids(scene)
            body = self._asked.get("body")
            self._body = None if body is None else cameras.body_named(model, body)
        except ValueError as error:
            raise CannotDraw(str(error)) from None
        model.vis.global_.fovy = view.get("fovy") or model.vis.global_.fovy
        for name in view.keys() & {"extent", "center", "meansize"}:
            setattr(model.stat, name, view[name])  # type: ignore[literal-required]
        # Its bounding boxes are those of the sizes that the model was compiled with.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        look, without = view.get("look"), view.get("without", ())
        if look is None and view.get("is_plain_in_software") and _renders_in_software():
            look = "plain"  # which takes a tenth as long
        self._look: FullLook | None = None
        if look == "plain":
            model.vis.quality.offsamples = 0
        elif look is not None:
            self._look = StudioLook(model, self._ground()) if look == "studio" else FullLook(model)
        self._scale = self._look.scale if self._look else 1
        self._size = tuple(self._scale * side for side in view.get("size", _DEFAULT_SIZE))
        model.vis.global_.offheight, model.vis.global_.offwidth = self._size

        self._shapes = mujoco.MjvScene(model, max(10_000, 2 * (model.ngeom + model.nsite)))
        shadows, reflections = mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION
        self._shapes.flags[shadows] = "shadows" not in without
        self._shapes.flags[reflections] = "reflections" not in without
        for flag, value in view.get("effects", {}).items():
            self._shapes.flags[int(flag)] = value
        if look is not None:
            self._shapes.flags[shadows] = self._shapes.flags[reflections] = look != "plain"
        self._options = mujoco.MjvOption()
        for flag, value in view.get("flags", {}).items():
            self._options.flags[int(flag)] = value
        for name, groups in view.get("options", {}).items():
            getattr(self._options, name)[:] = groups
        self._free = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self._free)
        for name, value in view.get("camera", {}).items():
            setattr(self._free, name, value)

        self._markers = None if view.get("hides_markers") else Markers(model, view)
        self._task_markers = view.get("markers", ())
        self._needs_dynamics = needs_dynamics(model, view)
        self._visual = arrays_of(model, VISUAL_FIELDS)
        self._appearance = arrays_of(model, view.get("appearance", ()))
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)

    def free(self) -> None:
        self._context.free()

    def draw(self, state: Any) -> Any:
        if isinstance(state, SeveralPoses):
            states = list(map(_as_mapping, state.states))
            pictures = {name: self._several(states, x) for name, x in self._cameras.items()}
        else:
            if isinstance(state, Between):
                first, second = _as_mapping(state.first), _as_mapping(state.second)
                state = state_between(self._model, first, second, state.share, self._task_markers)
            self._pose(state := _as_mapping(state))
            pictures = {x: self._picture(self._camera(y), state) for x, y in self._cameras.items()}
        if self._scale > 1:
            pictures = {name: _reduced(x, self._scale) for name, x in pictures.items()}
        return pictures if len(pictures) > 1 else pictures.popitem()[1]

    def _camera(self, camera_id: int) -> Any:
        """An `MjvCamera` for the pose that is set."""
        import mujoco

        camera = self._free
        if camera_id != -1:
            camera = mujoco.MjvCamera()
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        return cameras.free_camera(self._as_asked(camera)) if self._asked else camera

    def _as_asked(self, camera: Any) -> Framing:
        """For a free camera that stands in for this one, as far as the user has not moved it."""
        model, data = self._model, self._data
        if camera.fixedcamid >= 0 and camera is not self._free:
            model.vis.global_.fovy = model.cam_fovy[camera.fixedcamid]
        body = None if self._body is None else data.xpos[self._body]
        return cameras.moved(cameras.framing_of(model, data, camera), self._asked, body)

    def _several(self, states: list[Mapping[str, Any]], camera_id: int) -> np.ndarray:
        """The lights and the markers are those of the last pose."""
        data, layers = self._data, []
        camera = self._camera_for_all(states, camera_id)
        lights = data.light_xpos.copy(), data.light_xdir.copy()
        for state in states:
            self._pose(state)
            data.light_xpos, data.light_xdir = lights
            depth = np.empty(self._size, np.float32)
            marked = state if state is states[-1] else {}
            layers.append(Layer(self._picture(camera, marked, depth), depth[::-1]))
        return joined(layers)

    def _camera_for_all(self, states: list[Mapping[str, Any]], camera_id: int) -> Any:
        """One that would follow the robot stands so that it sees every pose. The last stays set."""
        model, data, lookats, balls = self._model, self._data, [], []
        for state in states:
            self._pose(state)
            lookats.append(
                cameras.framing_of(model, data, camera := self._camera(camera_id)).lookat
            )
            balls.append(self._moving_balls())
        if np.allclose(lookats, lookats[0]):
            return camera
        own = self._as_asked(camera)
        centres, radii = map(np.concatenate, zip(*balls, strict=True))
        # Not those that are parked or thrown far from what it follows.
        is_near = np.linalg.norm(centres[:, None] - lookats, axis=2).min(1) < own.distance
        if not is_near.any():
            return camera
        whole = around(own, centres[is_near], radii[is_near], self._slopes())
        return cameras.free_camera(
            whole._replace(distance=self._asked.get("distance", whole.distance))
        )

    def _moving_balls(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres and radii of the shapes that joints move."""
        model = self._model
        moves = model.body_weldid[model.geom_bodyid] != 0
        return self._data.geom_xpos[moves], model.geom_rbound[moves]

    def _slopes(self) -> np.ndarray:
        """Half of a free camera's width and height, at a distance of one."""
        height, width = self._size
        return np.tan(np.radians(self._model.vis.global_.fovy) / 2) * np.array([width / height, 1])

    def _picture(
        self, camera: Any, state: Mapping[str, Any], depth: np.ndarray | None = None
    ) -> np.ndarray:
        """Of the pose that is set, with the markers of `state`. It fills `depth`, upside down."""
        import mujoco

        model, data, shapes = self._model, self._data, self._shapes
        everything, (height, width) = mujoco.mjtCatBit.mjCAT_ALL, self._size
        self._show(camera)
        if self._look:
            self._look.change_model()
        if self._look or self._asked:  # an endless plane is laid out around the camera it finds
            mujoco.mjv_updateCamera(model, data, camera, shapes)
        mujoco.mjv_updateScene(model, data, self._options, None, camera, everything, shapes)
        self._add_shapes(state)
        if self._look:
            self._look.change_picture(
                shapes, self._context, cameras.framing_of(model, data, camera)
            )
        frame, pixels = mujoco.MjrRect(0, 0, width, height), np.empty((height, width, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(frame, shapes, self._context)
        mujoco.mjr_readPixels(pixels, depth, frame, self._context)
        return pixels[::-1]

    def _show(self, camera: Any) -> None:
        """Let this camera see what it looks at. The model's limits were made for its own."""
        if camera is not self._free and camera.fixedcamid < 0:
            limits, distance = self._model.vis.map, camera.distance / self._model.stat.extent
            limits.znear = min(limits.znear, _NEAREST * distance)
            limits.zfar = max(limits.zfar, _FURTHEST * distance)

    def _ground(self) -> np.ndarray:
        """A bool for each geom."""
        return ground_of(self._model)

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


def _reduced(picture: np.ndarray, scale: int) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(picture).reduce(scale))


def _as_mapping(state: Any) -> Mapping[str, Any]:
    return state if isinstance(state, Mapping) else {"qpos": state}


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
    chosen, names = scene.view.get("cameras") or [-1], scene.camera_names
    scene.check_cameras(chosen)
    chosen = chosen[:1] if scene.view.get("moved_camera") else chosen
    ids = [names.index(camera) if isinstance(camera, str) else camera for camera in chosen]
    return {"free" if x == -1 else names[x] or f"camera_{x}": x for x in ids}


def _renders_in_software() -> bool:
    if os.environ.get("MUJOCO_GL", "").lower() != "egl":
        return os.environ.get("MUJOCO_GL", "").lower() == "osmesa"
    from OpenGL import GL

    name = GL.glGetString(GL.GL_RENDERER).lower()
    return any(word in name for word in _SOFTWARE)
