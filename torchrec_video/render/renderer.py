"""Drawing one posed MuJoCo scene, in the drawing process."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from torchrec_video.render import cameras
from torchrec_video.render.between import Between, state_between
from torchrec_video.render.framing import around
from torchrec_video.render.looks import FullLook, StudioLook
from torchrec_video.render.posing import PosedModel, State, as_mapping
from torchrec_video.render.several_poses import Layer, SeveralPoses, joined

_NEAREST, _FURTHEST = 0.05, 20.0  # times the distance of a camera that was moved
_SOFTWARE = b"llvmpipe", b"softpipe", b"swrast", b"software"


class Renderer:
    """Makes the pictures of one scene. An OpenGL context must be current."""

    def __init__(self, posed: PosedModel) -> None:
        import mujoco

        self._posed, model, view = posed, posed.model, posed.view
        look, without = view.get("look"), view.get("without", ())
        if look is None and view.get("is_plain_in_software") and _renders_in_software():
            look = "plain"  # which takes a tenth as long
        self._look: FullLook | None = None
        if look == "plain":
            model.vis.quality.offsamples = 0
        elif look is not None:
            self._look = StudioLook(model, posed.ground()) if look == "studio" else FullLook(model)
        self._is_changed_view = bool(self._look or view.get("moved_camera"))
        self._scale = self._look.scale if self._look else 1
        self._size = tuple(self._scale * side for side in posed.size)
        model.vis.global_.offheight, model.vis.global_.offwidth = self._size

        self._shapes = mujoco.MjvScene(model, max(10_000, 2 * (model.ngeom + model.nsite)))
        shadows, reflections = mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION
        self._shapes.flags[shadows] = "shadows" not in without
        self._shapes.flags[reflections] = "reflections" not in without
        for flag, value in view.get("effects", {}).items():
            self._shapes.flags[int(flag)] = value
        if look is not None:
            self._shapes.flags[shadows] = self._shapes.flags[reflections] = look != "plain"
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)

    def free(self) -> None:
        self._context.free()

    def draw(self, state: Any) -> Any:
        posed, ids = self._posed, self._posed.camera_ids
        if isinstance(state, SeveralPoses):
            states = list(map(as_mapping, state.states))
            pictures = {name: self._several(states, x) for name, x in ids.items()}
        else:
            if isinstance(state, Between):
                first, second = as_mapping(state.first), as_mapping(state.second)
                markers = posed.view.get("markers", ())
                state = state_between(posed.model, first, second, state.share, markers)
            posed.pose(state := as_mapping(state))
            pictures = {name: self._picture(posed.camera(x), state) for name, x in ids.items()}
        if self._scale > 1:
            pictures = {name: _reduced(x, self._scale) for name, x in pictures.items()}
        return pictures if len(pictures) > 1 else pictures.popitem()[1]

    def _several(self, states: list[State], camera_id: int) -> np.ndarray:
        """Return several poses in one picture, with the lights and the markers of the last."""
        data, layers = self._posed.data, []
        camera = self._camera_for_all(states, camera_id)
        lights = data.light_xpos.copy(), data.light_xdir.copy()
        for state in states:
            self._posed.pose(state)
            data.light_xpos, data.light_xdir = lights
            depth = np.empty(self._size, np.float32)
            marked = state if state is states[-1] else {}
            layers.append(Layer(self._picture(camera, marked, depth), depth[::-1]))
        return joined(layers)

    def _camera_for_all(self, states: list[State], camera_id: int) -> Any:
        """Place a camera that would follow the robot so that it sees every pose. The last stays."""
        posed, lookats, balls = self._posed, [], []
        for state in states:
            posed.pose(state)
            camera = posed.camera(camera_id)
            lookats.append(cameras.framing_of(posed.model, posed.data, camera).lookat)
            balls.append(posed.moving_balls())
        if np.allclose(lookats, lookats[0]):
            return camera
        own = posed.framing_as_asked(camera)
        centres, radii = map(np.concatenate, zip(*balls, strict=True))
        # Not those that are parked or thrown far from what it follows.
        is_near = np.linalg.norm(centres[:, None] - lookats, axis=2).min(1) < own.distance
        if not is_near.any():
            return camera
        whole = around(own, centres[is_near], radii[is_near], posed.slopes())
        distance = posed.view.get("moved_camera", {}).get("distance", whole.distance)
        return cameras.free_camera(whole._replace(distance=distance))

    def _picture(self, camera: Any, state: State, depth: np.ndarray | None = None) -> np.ndarray:
        """Draw the pose that is set, with the markers of `state`. It fills `depth`, upside down."""
        import mujoco

        model, data, shapes = self._posed.model, self._posed.data, self._shapes
        everything, (height, width) = mujoco.mjtCatBit.mjCAT_ALL, self._size
        self._show(camera)
        if self._look:
            self._look.change_model()
        if self._is_changed_view:  # an endless plane is laid out around the camera that it finds
            mujoco.mjv_updateCamera(model, data, camera, shapes)
        mujoco.mjv_updateScene(model, data, self._posed.options, None, camera, everything, shapes)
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
        model = self._posed.model
        if camera is not self._posed.free_camera and camera.fixedcamid < 0:
            limits, distance = model.vis.map, camera.distance / model.stat.extent
            limits.znear = min(limits.znear, _NEAREST * distance)
            limits.zfar = max(limits.zfar, _FURTHEST * distance)

    def _add_shapes(self, state: State) -> None:
        """Add those that are not the model's."""
        self._posed.add_markers(self._shapes, state)


def _reduced(picture: np.ndarray, scale: int) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(picture).reduce(scale))


def _renders_in_software() -> bool:
    if os.environ.get("MUJOCO_GL", "").lower() != "egl":
        return os.environ.get("MUJOCO_GL", "").lower() == "osmesa"
    from OpenGL import GL

    name = GL.glGetString(GL.GL_RENDERER).lower()
    return any(word in name for word in _SOFTWARE)
