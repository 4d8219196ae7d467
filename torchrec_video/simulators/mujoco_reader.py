"""Reading an env that has an `MjModel` and an `MjData` of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchrec_video.simulators.fields import DYNAMIC_FIELDS, MOVING_FIELDS
from torchrec_video.simulators.model_watch import Content, ModelWatch
from torchrec_video.simulators.reader import OWN_STATE, UNKNOWN_STEP, Reader, Reading
from torchrec_video.simulators.scene import Scene, View, needs_dynamics

_COMPARED_BYTES_A_STEP = 2**14  # on average, of the content within an episode
_MIN_STEPS_BETWEEN_CHECKS = 32  # once a run is under way
MAX_MODELS_AN_EPISODE = 32
_FOLLOWED_FROM_NOW = (
    "This env changes a texture, a mesh, its terrain or its view within an episode. Replay.mujoco "
    "follows that from now on, and earlier clips may lack it."
)
_TOO_MANY_MODELS = (
    f"This env changes a texture, a mesh or its terrain over {MAX_MODELS_AN_EPISODE} times in an "
    f"episode. Replay.mujoco saves a model for each change, so it leaves the rest out. {OWN_STATE}"
)


class MujocoReader(Reader):
    """A family says where the model is and how the env looks at it.

    What a state can set in the model is compared on every step, and so are samples of its assets.
    The whole scene is compared wherever a reset may have come, and now and then within an episode.
    """

    def __init__(self) -> None:
        self.warnings: tuple[str, ...] = ()
        self._watch: ModelWatch | None = None
        self._content: Content | None = None
        self._newest: Reading | None = None
        self._step, self._time = 0, 0.0  # of that reading
        self._lookat: Sequence[float] = ()
        self._reads, self._check_at = 0, 0
        self._changes_within_episodes = False
        self._models = 0  # that this episode has had

    def physics(self, env: Any) -> tuple[Any, Any]:
        """The env's `MjModel` and `MjData`."""
        raise NotImplementedError

    def view(self, env: Any, model: Any) -> View:
        """By default its first camera, with none of the rangefinders' rays."""
        import mujoco

        flags = {int(mujoco.mjtVisFlag.mjVIS_RANGEFINDER): False}
        return {"cameras": [0 if model.ncam else -1], "flags": flags}

    def lookat(self, env: Any, data: Any) -> Sequence[float]:
        """Where the free camera aims, unless the view says so."""
        return ()

    def as_rendered(self, env: Any, watch: ModelWatch, data: Any) -> tuple[ModelWatch, Any]:
        """Copies of the model and the data, for an env that edits them as it renders."""
        return watch, data

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings = (*self.warnings, message)

    def read(self, env: Any, step: int) -> Reading:
        model, data = self.physics(env)
        watch, newest, time = self._watch, self._newest, data.time
        self._newest = None  # so that the next reading is a whole one, if this is interrupted
        if watch is None or watch.model is not model:
            watch, newest = ModelWatch(model), None
        is_edited = watch.small.differ()
        has_new_tree = is_edited and watch.tree.differ()
        is_due = self._reads >= self._check_at or (is_edited and watch.samples.differ())
        if newest is None or not self._goes_on(newest, data, time, step):
            if newest is None or time < self._time or step == self._step:  # and not just a gap
                self._models = 0
            scene = self._read_scene(env, watch, newest and newest.scene)
        elif is_due or has_new_tree:
            scene = self._read_scene(env, watch, newest.scene)
            if scene is not newest.scene and not has_new_tree:
                self._changes_within_episodes, self._check_at = True, 0
                self.warn(_FOLLOWED_FROM_NOW)
        else:
            scene = newest.scene

        shown, data = self.as_rendered(env, watch, data)
        lookat = self.lookat(env, data)
        if newest is None or is_edited or shown is not watch or lookat != self._lookat:
            held = _kept_where_equal(shown.vectors(lookat), newest)
            watch.small.remember()
        else:
            held = newest.held  # type: ignore[assignment]
        moving = {name: getattr(data, name).copy() for name in self._moving}
        self._watch, self._lookat, self._step, self._time = watch, lookat, step, time
        self._reads += 1
        self._newest = reading = Reading(scene, held, moving, self.warnings)
        return reading

    def _goes_on(self, newest: Reading, data: Any, time: float, step: int) -> bool:
        """Whether the env is in the same episode. It stands still while another env is reset."""
        if step == UNKNOWN_STEP or step - self._step not in (0, 1):
            return False
        if time == self._time > 0:
            return data.qpos.tobytes() == newest.moving["qpos"].tobytes()
        return time > self._time

    def _read_scene(self, env: Any, watch: ModelWatch, earlier: Scene | None) -> Scene:
        """`earlier`, if it still holds."""
        model = watch.model
        if self._content and self._models > MAX_MODELS_AN_EPISODE:
            self.warn(_TOO_MANY_MODELS)
        else:
            content = watch.content(self._content)
            self._models += content is not self._content
            self._content = content
        watch.tree.remember()
        watch.samples.remember()
        steps = max(_MIN_STEPS_BETWEEN_CHECKS, watch.content_bytes // _COMPARED_BYTES_A_STEP)
        if not self._changes_within_episodes:
            self._check_at = self._reads + min(self._reads // 8, steps)

        stat = model.stat
        view: View = {"extent": stat.extent, "center": stat.center.tolist()}
        view |= {"meansize": stat.meansize, "fovy": model.vis.global_.fovy}
        view |= {"appearance": watch.appearance, **self.view(env, model)}
        if earlier and earlier.digest == self._content.scene.digest and earlier.view == view:
            return earlier
        self._moving = [
            *(MOVING_FIELDS if model.nmocap else MOVING_FIELDS[:1]),
            *(DYNAMIC_FIELDS if needs_dynamics(model, view) else ()),
        ]
        return self._content.scene._replace(view=view)


def _kept_where_equal(
    vectors: dict[str, np.ndarray], earlier: Reading | None
) -> dict[str, np.ndarray]:
    """So that the history holds one copy."""
    if earlier is None:
        return vectors
    held = earlier.held
    return {name: held[name] if np.array_equal(x, held[name]) else x for name, x in vectors.items()}
