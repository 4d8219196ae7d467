"""Reading a clip's states back, one env and frame at a time."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

SCENE = "state/scene"  # for each frame and env, the index of its scene
Arrays = dict[str, np.ndarray]
Described = dict[str, Any]  # a scene in a sidecar
_MARKERS = "state/markers/", "state/task/"  # the user's, and the simulator's
_POSES = "state/poses/"
_MAX_SAMPLES = 128


def load_numbers(file: Path, only_states: bool = False) -> Arrays:
    """Each as `[T, N, ...]`, also for one env."""
    try:
        with np.load(file) as stored:
            is_grid = stored["episode_step"].ndim > 1
            wanted = [name for name in stored if not only_states or is_state(name)]
            arrays = {name: stored[f"{name}.npy"] for name in wanted}
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ValueError(f"{file} is damaged. Copy it again if it was cut off.") from None
    return arrays if is_grid else {name: array[:, None] for name, array in arrays.items()}


def scenes_in(recipe: dict[str, Any]) -> list[Described]:
    return [recipe["mujoco"], *recipe.get("more_scenes", ())] if recipe.get("mujoco") else []


def is_state(name: str) -> bool:
    return name.partition("/")[0] == "state"


class StoredStates:
    """`recipe` is the sidecar's `replay`."""

    def __init__(self, numbers: Arrays, recipe: dict[str, Any], frames: int, name: str) -> None:
        self._numbers = numbers
        self._arrays = {key: array for key, array in numbers.items() if is_state(key)}
        self._paths: dict[str, list[str]] = recipe.get("paths", {})
        self.scenes = scenes_in(recipe)
        for key, array in self._arrays.items():
            if len(array) != frames:
                raise ValueError(
                    f"{name} has {frames} frames, but its {key!r} has {len(array)} rows. Restore "
                    "that file, or delete the clip."
                )
        self.frames, self.envs = next(iter(self._arrays.values())).shape[:2]

    def scene_at(self, time: int, env: int) -> int:
        return int(self._arrays[SCENE][time, env]) if len(self.scenes) > 1 else 0

    def at(self, time: int, env: int) -> Any:
        """As the recorder was given it."""
        shapes = self.scenes[self.scene_at(time, env)].get("shapes") if self.scenes else None
        root: dict[str, Any] = {}
        if shapes:
            root["state"] = {
                name: np.array(self._arrays[f"state/{name}"][time, env][tuple(map(slice, shape))])
                for name, shape in shapes.items()
            }
        for name, array in self._arrays.items():
            if shapes and not name.startswith(_MARKERS):
                continue
            *path, last = self._paths.get(name) or name.split("/")
            holder = root
            for part in path:
                holder = holder.setdefault(part, {})
            holder[last] = np.array(array[time, env])
        if self.scenes and "bodies" in self.scenes[0]["view"]:
            root["state"]["clip"] = self._poses_over_time(env)
        return root["state"]

    def _poses_over_time(self, env: int) -> Arrays:
        """So that one camera can be chosen for the whole clip."""
        times = np.linspace(0, self.frames - 1, min(self.frames, _MAX_SAMPLES)).astype(int)
        return {x: self._arrays[_POSES + x][times, env] for x in self.scenes[0]["view"]["bodies"]}

    def shown_frames(self) -> np.ndarray:
        """`[T, N]`. For a state that is not finite: the last good one, or else the first."""
        is_good = self._are_finite()
        is_good |= ~is_good.any(0)  # then NaN is ordinary here
        own = np.where(is_good, np.arange(self.frames)[:, None], is_good.argmax(0))
        return np.maximum.accumulate(own)

    def leads_to_next(self) -> np.ndarray:
        """`[T, N]`: whether the next frame is of the same episode and scene, and both are good."""
        numbers, shown = self._numbers, self.shown_frames()
        has_ended = numbers["terminated"] | numbers["truncated"]
        steps = np.diff(numbers["episode_step"], axis=0)
        # With `skip`, frames are several steps apart, and a reset may lie between two of them.
        is_next = (steps > 0) & ((steps == steps.max(initial=0)) | has_ended[1:]) & ~has_ended[:-1]
        is_good = shown == np.arange(self.frames)[:, None]
        is_next &= is_good[:-1] & is_good[1:]
        if len(self.scenes) > 1:
            is_next &= np.diff(self._arrays[SCENE], axis=0) == 0
        return np.concatenate([is_next, np.zeros((1, self.envs), bool)])

    def _are_finite(self) -> np.ndarray:
        """`[T, N]`. An array has NaN too where a frame's scene lacks it."""
        is_finite = np.ones((self.frames, self.envs), bool)
        for name, array in self._arrays.items():
            if self.scenes and name.startswith(_MARKERS):  # one with NaN is not drawn
                continue
            own = np.isfinite(array).reshape(self.frames, self.envs, -1).all(2)
            present = self._arrays.get(f"{name}.present")
            is_finite &= own if present is None else own | ~present
        return is_finite
