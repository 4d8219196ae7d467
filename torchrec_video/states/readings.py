"""A simulator's readings, from the step that takes them to the clip that saves them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchrec_video.simulators.batches import read_each
from torchrec_video.simulators.reader import UNKNOWN_CAMERA, Reading
from torchrec_video.states.scenes import ClipScenes, shared_labels
from torchrec_video.steps.states import EachEnv
from torchrec_video.stored.clip import Labels
from torchrec_video.stored.states import SCENE, Arrays
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.block import BLOCK_STEPS
from torchrec_video.timeline.settings import Settings

_INDEX = "reading index"
_SPARE_ROWS = BLOCK_STEPS + 16  # by so many, a row can be read and sent later than it was written
_ROWS_BETWEEN_CLEAN_UPS = 64
Task = Callable[[], None]


class Readings:
    """A `state` function for the env's thread, and what completes its states on the preparing one.

    A batch on a device gives its arrays to the timeline. Other envs may differ in their shapes,
    from each other and from one episode to the next. So their readings stay here, where an
    episode's arrays and model are held once, and the timeline gets only each one's index.
    """

    def __init__(self, settings: Settings, problems: Problems) -> None:
        self._replay, self._problems = settings.replay, problems
        self._kept_rows = _SPARE_ROWS + (settings.longest_before if settings.events else 0)
        self._taken: dict[int, list[Reading]] = {}  # by the number of the call
        self._newest: list[Reading] = []  # none, until the env has been read
        self._earlier: list[Reading] = []
        self.reads_before_resets = False
        self._calls, self._oldest = 0, 0
        self._row, self._first_calls = -1, list[int]()  # of each of the newest rows
        self._batch: Reading | None = None

    @property
    def _has_own_view(self) -> bool:
        choices = self._replay._choices
        return bool(self._replay._scene or choices.get("cameras") or choices.get("moved_camera"))

    @property
    def has_read(self) -> bool:
        return bool(self._calls or self._batch)

    def take(self, env: Any, step: int, row: int, after_frames: Callable[[Task], None]) -> EachEnv:
        """`row` changes whenever the history may drop a row.

        `after_frames` runs a task on the preparing thread, behind the frames so far.
        """
        models = {reading.scene.digest: reading.scene.model for reading in self._newest}
        readings = read_each(env, step, models, self.reads_before_resets)
        for reading in readings:
            for warning in reading.warnings:
                if not (warning == UNKNOWN_CAMERA and self._has_own_view):
                    self._problems.warn_once(warning)
        if not self._newest:
            self._begin(readings, after_frames)
        self._earlier, self._newest = self._newest or readings, readings
        if (first := readings[0]).is_batch:
            if first.markers is None or self._replay._choices.get("hides_markers"):
                return EachEnv(first.moving)
            return EachEnv(first.moving, task=first.markers(self._problems.warn_once))

        call = self._calls
        self._taken[call], self._calls = readings, call + 1
        if row != self._row:
            self._row = row
            self._first_calls.append(call)
            if len(self._first_calls) >= self._kept_rows + _ROWS_BETWEEN_CLEAN_UPS:
                del self._first_calls[:_ROWS_BETWEEN_CLEAN_UPS]
                after_frames(functools.partial(self._drop_before, self._first_calls[0]))
        return self._state_of(call)

    def before_resets(self, ended: Column | None) -> EachEnv:
        """An env whose reset was not heard repeats its last state."""
        if ended is not None:
            self._taken[self._calls] = [
                (now.before_reset or earlier) if has_ended else now
                for now, earlier, has_ended in zip(
                    self._newest, self._earlier, ended.tolist(), strict=True
                )
            ]
            self._calls += 1
        return self._state_of(self._calls - 1)

    def moving_arrays(self, states: Mapping[str, Any]) -> Any:
        """The markers are left out, as a NaN only hides one. Models may differ in their size."""
        if _INDEX not in states:
            return {name: x for name, x in states.items() if name != "task"}
        readings = self._taken[states[_INDEX].item(0)]
        return np.array([sum(x.moving["qpos"].tolist()) for x in readings])

    def labels(self) -> Labels:
        return shared_labels([reading.scene for reading in self._newest])

    def leave_env(self, after_frames: Callable[[Task], None]) -> None:
        if self._newest and self._newest[0].is_batch:
            after_frames(functools.partial(setattr, self, "_batch", None))
        self._newest = []

    def completed(self, states: Arrays, envs: np.ndarray, scenes: ClipScenes) -> Arrays:
        """One frame's `states` as they are saved. Their scenes are added to the clip's."""
        given, choices = self._replay._scene, self._replay._choices
        if (index := states.get(f"state/{_INDEX}")) is None:
            scene = given or (self._batch.scene if self._batch else None)
            if scene and scene.model:
                scenes.add(scene, choices)
            held = self._batch.held if self._batch else {}
            return states | {f"state/{name}": array[envs] for name, array in held.items()}
        numbers, cells = [], []
        for call, env in index.tolist():
            # An older index is that of an env that has stood still since.
            reading = self._taken[max(call, self._oldest)][env]
            cells.append(arrays := {**reading.moving, **reading.held})
            shapes = {name: array.shape for name, array in arrays.items()}
            numbers.append(scenes.add(given or reading.scene, choices, shapes))
        names = dict.fromkeys(name for cell in cells for name in cell)
        saved = {f"state/{name}": _stacked([cell.get(name) for cell in cells]) for name in names}
        markers = {name: x for name, x in states.items() if name != f"state/{_INDEX}"}
        return saved | markers | {SCENE: np.array(numbers, np.int32)}

    def _state_of(self, call: int) -> EachEnv:
        index = self._index.copy()
        index[:, 0] = call
        return EachEnv({_INDEX: index})

    def _begin(self, readings: list[Reading], after_frames: Callable[[Task], None]) -> None:
        for reading in () if self._replay._scene else readings:
            reading.scene.check_cameras(self._replay._choices.get("cameras", ()))
        if readings[0].is_batch:
            after_frames(functools.partial(setattr, self, "_batch", readings[0]))
        self._index = np.array([[0, env] for env in range(len(readings))])

    def _drop_before(self, call: int) -> None:
        for old in range(self._oldest, call):
            del self._taken[old]
        self._oldest = call


def _stacked(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    """Smaller and absent ones are filled up with zeros."""
    found = [array for array in arrays if array is not None]
    if len(arrays) == 1:
        return found[0][None]
    stack = np.zeros((len(arrays), *np.max([x.shape for x in found], 0)), found[0].dtype)
    for cell, array in zip(stack, arrays, strict=True):
        if array is not None:
            cell[tuple(map(slice, array.shape))] = array
    return stack
