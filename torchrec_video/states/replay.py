"""`Replay`: recording states, and drawing only the clips that are kept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchrec_video._checks import (
    nested_key,
    one_of,
    picklable,
    pixel_pair,
    plain,
    positive,
    switch,
    whole,
)
from torchrec_video.compose.camera import Key
from torchrec_video.render.cameras import body_named
from torchrec_video.simulators.fields import VISUAL_FIELDS, data_fields
from torchrec_video.simulators.scene import Scene, View, scene_of_model, view_of_model

State = Key | Callable[[Any], Any]
LOOKS = "plain", "full", "studio"


class Replay:
    """As `Recorder(render=)`, it records states, and another process draws the clips that are kept.

    >>> recorder = Recorder("videos", render=Replay(draw, state="angles"))  # doctest: +SKIP

    Args:
        draw: Takes one env's state in NumPy, and returns what `render()` may. It may keep a
            renderer between calls. With `None` the clips stay as states, for `redraw`. Lambdas and
            closures serve, and the script needs no `__main__` guard. A state with NaN or infinity
            repeats the last good picture.
        state: A key of the step's results, by default `"observation"`, or a function of the base
            env. A state is an array or a mapping of arrays, envs first. With `add`, it is `frames`.
    """

    def __init__(self, draw: Callable[[Any], Any] | None = None, *, state: State | None = None):
        if not (draw is None or callable(draw)):
            raise TypeError(f"draw must be a function from a state to a picture, got {draw!r}.")
        self.draw = draw
        self.state: Any = "observation" if state is None else state
        if callable(state):
            self.state = picklable(state)
        else:
            self.state = nested_key("state, unless it is a function,", self.state)
        # The rest is for `mujoco`.
        self._choices: View | None = None  # over a scene's own view
        self._scene: Scene | None = None  # of the user's model
        self._fields: dict[str, tuple[np.ndarray, bytes]] = {}  # its own, as they are and were
        self._reads_env = False
        self._markers: Callable[[Any], Any] | None = None
        self._qpos_size: int | None = None  # that the user's `state` must have

    @classmethod
    def mujoco(
        cls,
        model: Any = None,
        *,
        camera: str | int | Sequence[str | int] | Mapping[str, Any] | None = None,
        size: int | tuple[int, int] | None = None,
        state: State | None = None,
        markers: bool | Callable[[Any], Any] = True,
        look: str | None = None,
    ) -> Replay:
        """Finds the model, the camera and the state of a MuJoCo env, also in a batch.

        It serves Isaac Lab too, whose shapes it takes from the USD stage.

        >>> env = Recorder("videos", render=Replay.mujoco()).wrap(env)  # doctest: +SKIP

        Args:
            model: An `MjModel`, in place of the env's. `add` and `state` need one.
            camera: A name, an id or a list of them. The default is the env's own, or with a
                warning the model's first. In mjlab it follows each clip's robot. A mapping moves
                that one: `azimuth` and `elevation` in degrees, `distance`, and either a point to
                `lookat` or a `body` to follow.
            size: `(height, width)`, or one number for a square. The default is the env's own.
            state: For an env that cannot be read: a key of the step's results, or a function of
                the base env. It gives `qpos`, a mapping of `MjData`'s and `MjModel`'s fields, or
                an object such as `MjData` or `mjx.Data`. So do the `frames` of `add`.
            markers: Whether to draw the commands that have `debug_vis`: velocity arrows, mjlab's
                cube goal and reference pose, and a ball at the goal of Isaac Lab's pose command.
                Any other command gets a warning, and sensors' rays are not drawn. A function of the
                base env gives further ones by name: points as `[envs, ..., 3]`, and arrows as
                `[envs, ..., 6]`, which are a start and a vector. One with NaN is left out. They are
                stored as `state/markers/NAME`. With `add`, put them in the state under `"markers"`.
            look: `"plain"` is the fastest, `"full"` has shadows and smooth edges, and `"studio"`
                has those on a white ground and sky. The default is the env's own, but without a GPU
                mjlab, Isaac Lab and a bare `model` are drawn plain, which is several times as fast.
        """
        if callable(markers) and not (state is None or callable(state)):
            raise TypeError("markers= reads the env, so state= must be a function of it too.")
        if state is not None and model is None:
            raise TypeError("state= needs the model too: Replay.mujoco(model, state=...).")
        replay, camera = cls(state=state), plain(camera)
        replay._choices, replay._reads_env = _camera_choices(camera), state is None
        if look is not None:
            one_of("look", look, LOOKS)
            replay._choices["look"] = look
        if callable(markers):
            replay._markers = picklable(markers)
        elif not switch("markers, unless it is a function,", markers):
            replay._choices["hides_markers"] = True
        if sides := pixel_pair("size", size):
            replay._choices["size"] = sides
        if model is not None:
            model = getattr(model, "ptr", model)  # dm_control's
            replay._scene = scene_of_model(model, view_of_model(model) | replay._choices)
            replay._scene.check_cameras(replay._choices.get("cameras", ()))
            body_named(model, replay._choices.get("moved_camera", {}).get("body", 0))
            fields = {name: getattr(model, name) for name in (*VISUAL_FIELDS, "hfield_data")}
            replay._fields = {name: (x, x.tobytes()) for name, x in fields.items()}
            replay._qpos_size = None if state is None else model.nq
        if callable(state):
            replay.state = functools.partial(_with_data_fields, replay.state)
        return replay

    def _changed_fields(self) -> set[str]:
        """Of the user's model, since it was given."""
        return {name for name, (now, was) in self._fields.items() if now.tobytes() != was}

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        return vars(self) | {"draw": cloudpickle.dumps(self.draw), "_fields": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import cloudpickle

        vars(self).update(state, draw=cloudpickle.loads(state["draw"]))

    def __repr__(self) -> str:
        return "Replay.mujoco()" if self._choices is not None else f"Replay({self.draw!r})"


def _camera_choices(camera: Any) -> View:
    if isinstance(camera, Mapping):
        return {"moved_camera": _checked_camera(camera)}
    if camera is None or camera in ([], ()):
        return {}
    cameras = camera if isinstance(camera, list | tuple) else [camera]
    return {"cameras": [_name_or_id("A camera's id", x, -1) for x in cameras]}


def _checked_camera(camera: Mapping[str, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for name, value in camera.items():
        one_of("A camera's key", name, ("azimuth", "elevation", "distance", "lookat", "body"))
        if name == "body":
            checked[name] = _name_or_id("A body's id", value, 0)
        elif name == "distance":
            checked[name] = positive("A camera's distance", value)
        else:
            checked[name] = _numbers(f"A camera's {name}", value, (3,) if name == "lookat" else ())
    if checked.keys() >= {"lookat", "body"}:
        raise ValueError("A camera looks at either the point lookat or a body. Give only one.")
    return checked


def _name_or_id(name: str, value: Any, least: int) -> str | int:
    return value if isinstance(value, str) else whole(name, value, least)


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    array = np.array(value)
    if array.dtype.kind not in "iuf" or array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be {'three numbers' if shape else 'a number'}, got {value!r}."
        )
    return array.astype(float).tolist()


def _with_data_fields(state: Callable[[Any], Any], env: Any) -> Any:
    return data_fields(state(env))
