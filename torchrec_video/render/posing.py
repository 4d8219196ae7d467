"""Setting a MuJoCo model to a stored state, for video and 3D alike. It needs no OpenGL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from torchrec_video.render import cameras, geometry
from torchrec_video.render.framing import Framing
from torchrec_video.render.geometry import Geometry
from torchrec_video.render.looks import ground_of
from torchrec_video.render.markers import Markers
from torchrec_video.simulators.fields import (
    DYNAMIC_FIELDS,
    MODEL_FIELDS,
    MOVING_FIELDS,
    VISUAL_FIELDS,
    arrays_of,
)
from torchrec_video.simulators.scene import Scene, needs_dynamics

State = Mapping[str, Any]
_DEFAULT_SIZE = 240, 320


class CannotDraw(Exception):
    """Its message says all that a user needs, so no traceback is shown."""


class PosedModel:
    """Holds one scene's model and data, with the cameras and markers of its view.

    Attributes:
        camera_ids: Of the view's cameras, by the names that their pictures get.
        free_camera: The view's own, which a state may move.
        options: An `MjvOption`, which says what is shown.
        size: A picture's height and width.
    """

    def __init__(self, model: Any, scene: Scene) -> None:
        import mujoco

        self.model, self.data, self.view = model, mujoco.MjData(model), scene.view
        view = scene.view
        self._asked = view.get("moved_camera", {})
        try:
            self.camera_ids = _camera_ids(scene)
            body = self._asked.get("body")
            self._body = None if body is None else cameras.body_named(model, body)
        except ValueError as error:
            raise CannotDraw(str(error)) from None
        self.size = view.get("size", _DEFAULT_SIZE)
        model.vis.global_.fovy = view.get("fovy") or model.vis.global_.fovy
        for name in view.keys() & {"extent", "center", "meansize"}:
            setattr(model.stat, name, view[name])  # type: ignore[literal-required]
        # Its bounding boxes are those of the sizes that the model was compiled with.
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)
        self.options = mujoco.MjvOption()
        for flag, value in view.get("flags", {}).items():
            self.options.flags[int(flag)] = value
        for name, groups in view.get("options", {}).items():
            getattr(self.options, name)[:] = groups
        self.free_camera = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self.free_camera)
        for name, value in view.get("camera", {}).items():
            setattr(self.free_camera, name, value)

        self._markers = None if view.get("hides_markers") else Markers(model, view)
        self._needs_dynamics = needs_dynamics(model, view)
        self._visual = arrays_of(model, VISUAL_FIELDS)
        self._appearance = arrays_of(model, view.get("appearance", ()))

    def pose(self, state: State) -> None:
        """Set the model's and the data's fields, and work out where everything is."""
        import mujoco

        model, data, camera = self.model, self.data, self.free_camera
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

    def add_markers(self, shapes: Any, state: State) -> None:
        """Add the state's markers to an `MjvScene` that shows this pose."""
        if self._markers:
            self._markers.add(shapes, self.data, state)

    def camera(self, camera_id: int) -> Any:
        """Return an `MjvCamera` for the pose that is set."""
        import mujoco

        camera = self.free_camera
        if camera_id != -1:
            camera = mujoco.MjvCamera()
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        return cameras.free_camera(self.framing_as_asked(camera)) if self._asked else camera

    def framing_as_asked(self, camera: Any) -> Framing:
        """Return a free camera's view that stands in for this one, with the user's changes."""
        model, data = self.model, self.data
        if camera.fixedcamid >= 0 and camera is not self.free_camera:
            model.vis.global_.fovy = model.cam_fovy[camera.fixedcamid]
        body = None if self._body is None else data.xpos[self._body]
        return cameras.moved(cameras.framing_of(model, data, camera), self._asked, body)

    def slopes(self) -> np.ndarray:
        """Return half of a free camera's width and height, at a distance of one."""
        height, width = self.size
        return np.tan(np.radians(self.model.vis.global_.fovy) / 2) * np.array([width / height, 1])

    def robot(self) -> int | None:
        """Return the root body of the robot, unless that is fixed to the world.

        It is the one that the camera tracks, or else the heaviest that has joints.
        """
        model = self.model
        roots = np.unique(model.body_rootid[model.jnt_bodyid])
        if not len(roots):
            return None
        tracked = model.body_rootid[max(0, self.free_camera.trackbodyid)]
        root = tracked if tracked in roots else roots[model.body_subtreemass[roots].argmax()]
        return int(root) if model.body_jntnum[root] else None

    def centre_of(self, robot: int) -> np.ndarray:
        return self.data.subtree_com[robot]

    def moving_balls(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres and radii of the shapes that joints move."""
        moves = self.model.body_weldid[self.model.geom_bodyid] != 0
        return self.data.geom_xpos[moves], self.model.geom_rbound[moves]

    def geom_balls(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and the radius of each geom. A plane's radius is 0."""
        return self.data.geom_xpos, self.model.geom_rbound

    def ground(self) -> np.ndarray:
        """Return a bool for each geom."""
        return ground_of(self.model)

    def mesh(self, index: int) -> Geometry:
        return geometry.of_mesh(self.model, index)


def as_mapping(state: Any) -> State:
    return state if isinstance(state, Mapping) else {"qpos": state}


def import_mujoco(requirement: str) -> Any:
    try:
        import mujoco
    except ModuleNotFoundError as error:
        raise CannotDraw(f"{error}. Run `pip install {requirement}`.") from None
    except Exception as error:  # it loads the OpenGL that MUJOCO_GL names
        raise no_opengl(error) from None
    return mujoco


def no_opengl(cause: Exception) -> CannotDraw:
    return CannotDraw(f"MuJoCo cannot draw here ({cause!r}). Try MUJOCO_GL=egl or osmesa.")


def load_model(scene: Scene) -> Any:
    mujoco = import_mujoco(f"mujoco=={scene.version}")
    try:
        return mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": scene.model})
    except ValueError as error:
        if scene.version == mujoco.__version__:
            raise CannotDraw(f"The model {scene.digest}.mjb is damaged ({error}).") from None
        raise CannotDraw(
            f"The model was saved by MuJoCo {scene.version}, and this is {mujoco.__version__}. "
            f"Run `pip install mujoco=={scene.version}` to draw it."
        ) from None


def _set_field(owner: Any, name: str, value: np.ndarray) -> None:
    (field,) = arrays_of(owner, [name])
    if value.size != field.size:
        raise CannotDraw(f"The model needs a {name} of {field.size} numbers, and got {value.size}.")
    field[...] = np.nan_to_num(value).reshape(field.shape)


def _split_into(fields: list[np.ndarray], numbers: np.ndarray | None) -> None:
    """Fill the fields with the numbers, if those are just as many as they hold."""
    if numbers is not None and numbers.size == sum(field.size for field in fields):
        numbers = numbers.ravel()
        for field in fields:
            field[...], numbers = numbers[: field.size].reshape(field.shape), numbers[field.size :]


def _camera_ids(scene: Scene) -> dict[str, int]:
    chosen, names = scene.view.get("cameras") or [-1], scene.camera_names
    scene.check_cameras(chosen)
    chosen = chosen[:1] if scene.view.get("moved_camera") else chosen
    ids = [names.index(camera) if isinstance(camera, str) else camera for camera in chosen]
    return {"free" if x == -1 else names[x] or f"camera_{x}": x for x in ids}
