"""A MuJoCo model with a way to look at it, as plain bytes and JSON."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

from torchrec_video.simulators.labels import labels_of_model
from torchrec_video.stored.clip import Labels
from torchrec_video.stored.states import Described

if TYPE_CHECKING:
    from mujoco import MjModel


class MarkerView(TypedDict, total=False):
    """Describes one of a task's markers. Sidecars store it, so its names stay.

    The parts of a "sphere" are `at`, those of a "velocity" are `command` and `qvel`, and those of a
    "pose" are `position`, `rotation` and `joints`, in this order.
    """

    kind: str  # "sphere", "velocity" or "pose"
    arrays: dict[str, str]  # for each of its parts, the name of an array in a state's `task`
    colour: list[float]  # of a sphere or a pose
    radius: float  # of a sphere
    height: float  # of a sphere above its place, or of a velocity's arrows above their body
    body: int  # that a velocity's arrows stand on
    scale: float  # of those arrows
    turns_in_world: bool  # whether the angular part of `qvel` is in the world's frame
    qpos: list[int]  # where a pose's numbers belong in the model's `qpos`


class View(TypedDict, total=False):
    """Says how to look at a model. What is left out is as the model has it.

    Sidecars store it, so its names stay.
    """

    size: Sequence[int]  # height and width
    cameras: Sequence[int | str]  # -1 is the free one
    camera: dict[str, Any]  # the fields of the free one, an `MjvCamera`
    moved_camera: dict[str, Any]  # the user's mapping, which changes the first camera's view
    look: str  # "plain", "full" or "studio"
    flags: dict[int, bool]  # of `MjvOption`
    options: dict[str, list[int]]  # its groups, such as `geomgroup`
    effects: dict[int, bool]  # the flags of `MjvScene`
    without: list[str]  # "shadows" and "reflections"
    is_plain_in_software: bool  # then it has neither, and no multisampling
    fovy: float | None
    extent: float
    center: list[float]
    meansize: float
    appearance: Sequence[str]  # the fields that a state's `appearance` is made of
    markers: list[MarkerView]
    hides_markers: bool
    # These are for a scene of `shapes`.
    bodies: dict[str, list[str]]  # their names, by the name of their array in a state's `poses`
    quaternions: str  # the order of their numbers there
    followed: str  # the array whose first body the camera follows. With none, it stands still
    fixed_bodies: list[int]


class Scene(NamedTuple):
    """Holds all that a picture needs besides a state: a model, and a view of it."""

    model: bytes  # an `.mjb`, or a file of `shapes`. It is empty if it could not be read
    digest: str  # models that draw the same for the same state share one
    version: str  # of MuJoCo
    camera_names: list[str]
    view: View
    labels: Labels = {}  # noqa: RUF012

    @property
    def is_shapes(self) -> bool:
        """Say whether `model` is a file of `shapes`, and not an `.mjb`."""
        return "bodies" in self.view

    def check_cameras(self, cameras: Sequence[int | str]) -> None:
        """Raise a `ValueError` if the model lacks one of these cameras."""
        for camera in cameras:
            if camera not in (*self.camera_names, *range(-1, len(self.camera_names))):
                raise ValueError(
                    f"The model has no camera {camera!r}. Choose from {self.camera_names}, their "
                    "ids, or -1 for the free camera."
                )

    def seen_with(self, choices: View) -> Scene:
        """Return this scene with the user's choices laid over its view."""
        view = self.view | choices
        if "cameras" in choices:
            view.pop("moved_camera", None)
        return self._replace(view=view)


def scene_of_model(model: MjModel, view: View, digest: str | None = None) -> Scene:
    """Return a scene with a copy of the model. The default digest is that of all its bytes."""
    import mujoco

    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    if not digest:
        digest = hashlib.blake2s(buffer.data, digest_size=6).hexdigest()
    names = [model.camera(index).name for index in range(model.ncam)]
    return Scene(buffer.tobytes(), digest, mujoco.__version__, names, view, labels_of_model(model))


def view_of_model(model: MjModel) -> View:
    """Return a view that follows the first free body, for a model whose env names no camera."""
    import mujoco

    if not isinstance(model, mujoco.MjModel):
        raise TypeError(f"model must be a mujoco.MjModel, got {type(model).__name__}.")
    free_bodies = model.jnt_bodyid[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    camera = following(free_bodies[0]) if len(free_bodies) else {}
    return {"camera": camera, "is_plain_in_software": True}


def following(body: int) -> dict[str, Any]:
    """Return the fields of a camera that keeps this body in the middle."""
    import mujoco

    return {"type": int(mujoco.mjtCamera.mjCAMERA_TRACKING), "trackbodyid": int(body)}


def needs_dynamics(model: MjModel, view: View) -> bool:
    """Say whether the view shows what positions alone do not give, such as contacts."""
    import mujoco

    kinds = mujoco.mjtVisFlag
    flags = {int(flag): is_on for flag, is_on in view.get("flags", {}).items()}
    names = "CONTACTPOINT", "CONTACTFORCE", "ACTUATOR", "PERTFORCE", "CONSTRAINT", "ISLAND"
    if any(flags.get(int(getattr(kinds, f"mjVIS_{name}"))) for name in names):
        return True
    has_rays = int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in model.sensor_type
    return has_rays and flags.get(int(kinds.mjVIS_RANGEFINDER), True)


def load_scene(folder: Path, described: Described) -> Scene:
    file = folder / Path(described["model"]).name
    if not file.exists():
        raise FileNotFoundError(f"The model {file} is missing. Copy it along with its clips.")
    fields = described["version"], described["camera_names"], described["view"]
    return Scene(file.read_bytes(), file.stem, *fields)
