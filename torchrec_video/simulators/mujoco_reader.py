"""Reading an env that has an `MjModel` and an `MjData` of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torchrec_video.simulators.fields import DYNAMIC_FIELDS, MOVING_FIELDS
from torchrec_video.simulators.model_watch import Content, ModelWatch
from torchrec_video.simulators.reader import OWN_STATE, UNKNOWN_STEP, Reader, Reading
from torchrec_video.simulators.scene import Scene, View, needs_dynamics

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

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
    """Follows an env's model and data. A subclass says where they are and how the env shows them.

    What a state can set in the model is compared on every step, and so are samples of its assets.
    The whole scene is compared wherever a reset may have come, and now and then within an episode.
    """

    def __init__(self) -> None:
        self.warnings: tuple[str, ...] = ()
        self._watch: ModelWatch | None = None
        self._content: Content | None = None
        self._newest: Reading | None = None
        # These three are of the newest reading.
        self._step = 0
        self._time = 0.0
        self._lookat: Sequence[float] = ()
        self._moving_fields: list[str] = []
        self._reads = 0
        self._check_at = 0  # the number of reads at which the whole scene is next compared
        self._changes_within_episodes = False
        self._models_in_episode = 0

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        """Return the env's model and data."""
        raise NotImplementedError

    def view(self, env: Any, model: MjModel) -> View:
        """Return how the env renders: by default with its first camera, and no rangefinder rays."""
        import mujoco

        flags = {int(mujoco.mjtVisFlag.mjVIS_RANGEFINDER): False}
        return {"cameras": [0 if model.ncam else -1], "flags": flags}

    def lookat(self, env: Any, data: MjData) -> Sequence[float]:
        """Return where the free camera aims, or `()` to leave that to the view."""
        return ()

    def as_rendered(self, env: Any, watch: ModelWatch, data: MjData) -> tuple[ModelWatch, MjData]:
        """Return the model and data to show: copies, if the env edits them as it renders."""
        return watch, data

    def warn(self, message: str) -> None:
        """Add a warning to every reading from now on."""
        if message not in self.warnings:
            self.warnings = (*self.warnings, message)

    def read(self, env: Any, step: int) -> Reading:
        model, data = self.physics(env)
        time = data.time
        watch = self._watch
        newest = self._newest
        self._newest = None  # so that the next reading is a whole one, if this is interrupted
        if watch is None or watch.model is not model:
            watch = ModelWatch(model)
            newest = None

        is_edited = watch.small.differ()
        has_new_tree = is_edited and watch.tree.differ()
        is_due = self._reads >= self._check_at or (is_edited and watch.samples.differ())
        if newest is None:
            self._models_in_episode = 0
            scene = self._read_scene(env, watch, None)
        elif not self._is_same_episode(newest, data, time, step):
            if time < self._time or step == self._step:  # a reset, and not just a gap
                self._models_in_episode = 0
            scene = self._read_scene(env, watch, newest.scene)
        elif is_due or has_new_tree:
            scene = self._read_scene(env, watch, newest.scene)
            if scene is not newest.scene and not has_new_tree:
                self._changes_within_episodes = True
                self._check_at = 0
                self.warn(_FOLLOWED_FROM_NOW)
        else:
            scene = newest.scene

        shown, data = self.as_rendered(env, watch, data)
        lookat = self.lookat(env, data)
        if newest is None or is_edited or shown is not watch or lookat != self._lookat:
            held = _kept_where_equal(shown.vectors(lookat), newest)
            watch.small.remember()
        else:
            held = newest.held
        moving = {name: getattr(data, name).copy() for name in self._moving_fields}

        self._watch = watch
        self._lookat = lookat
        self._step = step
        self._time = time
        self._reads += 1
        reading = Reading(scene, held, moving, self.warnings)
        self._newest = reading
        return reading

    def _is_same_episode(self, newest: Reading, data: MjData, time: float, step: int) -> bool:
        """Say whether the env is surely still in the episode of the newest reading."""
        if step == UNKNOWN_STEP or step - self._step not in (0, 1):
            return False
        if time == self._time > 0:  # it stands still while another env is reset
            return data.qpos.tobytes() == newest.moving["qpos"].tobytes()
        return time > self._time

    def _read_scene(self, env: Any, watch: ModelWatch, earlier: Scene | None) -> Scene:
        """Compare the whole scene, and return `earlier` if it still holds, or else a new one."""
        model = watch.model
        if self._content and self._models_in_episode > MAX_MODELS_AN_EPISODE:
            self.warn(_TOO_MANY_MODELS)
        else:
            content = watch.content(self._content)
            if content is not self._content:
                self._models_in_episode += 1
            self._content = content
        watch.tree.remember()
        watch.samples.remember()
        steps = max(_MIN_STEPS_BETWEEN_CHECKS, watch.content_bytes // _COMPARED_BYTES_A_STEP)
        if not self._changes_within_episodes:
            self._check_at = self._reads + min(self._reads // 8, steps)

        view: View = {
            "extent": model.stat.extent,
            "center": model.stat.center.tolist(),
            "meansize": model.stat.meansize,
            "fovy": model.vis.global_.fovy,
            "appearance": watch.appearance,
        }
        view |= self.view(env, model)
        if earlier and earlier.digest == self._content.scene.digest and earlier.view == view:
            return earlier
        fields = list(MOVING_FIELDS) if model.nmocap else ["qpos"]
        if needs_dynamics(model, view):
            fields += DYNAMIC_FIELDS
        self._moving_fields = fields
        return self._content.scene._replace(view=view)


def _kept_where_equal(
    vectors: dict[str, np.ndarray], earlier: Reading | None
) -> Mapping[str, np.ndarray]:
    """Return the vectors, with the earlier one for each equal one, so the history has one copy."""
    if earlier is None:
        return vectors
    held = earlier.held
    return {name: held[name] if np.array_equal(x, held[name]) else x for name, x in vectors.items()}
