"""`Replay`: recording states, and drawing only the clips that are kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torchrec_video._checks import nested_key, picklable, pixel_pair, plain, whole
from torchrec_video.compose.camera import Key
from torchrec_video.replay.scene import Scene, scene_of_model


class Replay:
    """As `Recorder(render=)`, it records states, and another process draws the clips that are kept.

    >>> recorder = Recorder("videos", render=Replay(draw, state="angles"))  # doctest: +SKIP

    Args:
        draw: Takes one env's state in NumPy, and returns what `render()` may. It may keep a
            renderer between calls. With `None` the clips stay as states, for `redraw`.
        state: A key of the step's results, by default `"observation"`, or a function of the base
            env. A state is an array or a mapping of arrays, envs first. With `add`, it is `frames`.
    """

    def __init__(
        self,
        draw: Callable[[Any], Any] | None = None,
        *,
        state: Key | Callable[[Any], Any] | None = None,
    ) -> None:
        if not (draw is None or callable(draw)):
            raise TypeError(f"draw must be a function from a state to a picture, got {draw!r}.")
        self.draw = draw
        self.state: Any = "observation" if state is None else state
        if callable(state):
            self.state = picklable(state)
        else:
            self.state = nested_key("state, unless it is a function,", self.state)
        self._choices: dict[str, Any] | None = None  # those of `mujoco`, over a scene's own view
        self._scene: Scene | None = None

    @classmethod
    def mujoco(
        cls,
        model: Any = None,
        *,
        camera: str | int | Sequence[str | int] | None = None,
        size: int | tuple[int, int] | None = None,
    ) -> Replay:
        """For Gymnasium's MuJoCo envs, dm_control and mjlab, also in vector envs and TorchRL.

        >>> env = Recorder("videos", render=Replay.mujoco()).wrap(env)  # doctest: +SKIP

        Args:
            model: An `MjModel`, in place of the env's. With `add`, a state is then `qpos`, a
                mapping of `MjData`'s fields, or an object that has them, such as `mjx.Data`.
            camera: A name, an id or a list of them. The default is the env's own.
            size: `(height, width)`, or one number for a square. The default is the env's own.
        """
        replay, camera = cls(), plain(camera)
        cameras = [] if camera is None else camera if isinstance(camera, list | tuple) else [camera]
        cameras = [x if isinstance(x, str) else whole("A camera's id", x, -1) for x in cameras]
        choices = {"cameras": cameras, "size": pixel_pair("size", size)}
        replay._choices = {name: value for name, value in choices.items() if value}
        replay._scene = None if model is None else scene_of_model(model).chosen(replay._choices)
        return replay

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle

        return vars(self) | {"draw": cloudpickle.dumps(self.draw)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import cloudpickle

        vars(self).update(state, draw=cloudpickle.loads(state["draw"]))

    def __repr__(self) -> str:
        return "Replay.mujoco()" if self._choices is not None else f"Replay({self.draw!r})"
