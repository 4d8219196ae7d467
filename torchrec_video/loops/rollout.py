"""`Recorder.add_rollout`: the arguments of many calls of `add`, with time first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from torchrec_video.loops.add import Call, loop_of
from torchrec_video.recording import Recording
from torchrec_video.simulators.fields import data_fields


def add_rollout(recording: Recording, given: Call) -> None:
    """Each run of steps takes its own turn, so other calls are served between them."""
    if callable(given.frames):
        raise TypeError(
            "add_rollout takes the frames themselves, with time first, and got a function. To "
            "render only the steps that are needed, call add on each step."
        )
    if recording.settings.replay:
        given = given._replace(frames=data_fields(given.frames))
    rollout = _Remaining(given)
    while rollout.steps:
        recording.record_step(rollout.add_some, recording, is_live=False)


class _Remaining:
    """The steps that are still to be added."""

    def __init__(self, given: Call) -> None:
        self.steps = range(_length(given))
        copies: dict[int, Any] = {}
        self._whole = Call(*(_writable(part, copies) for part in given))

    def add_some(self, recording: Recording) -> None:
        loop = loop_of(recording)
        count = loop.add_at_once(self._whole, self.steps, _step_of)
        if not count:
            slices: dict[int, Any] = {}
            loop.add(Call(*(_at(part, self.steps[0], slices) for part in self._whole)))
        self.steps = self.steps[count or 1 :]
        if not self.steps and recording.timeline:
            recording.timeline.end_rollout()


def _step_of(whole: Any, step: int) -> Any:
    return _StepOf(whole, step) if type(whole) is dict else _at(whole, step, {})


class _StepOf(Mapping[Any, Any]):
    """It slices only the entries that are read, as each slice of a JAX array is an op."""

    def __init__(self, whole: Mapping[Any, Any], step: int) -> None:
        self._whole, self._step = whole, step

    def __getitem__(self, key: Any) -> Any:
        entry = self._whole[key]
        return entry[self._step] if getattr(entry, "ndim", 0) else _at(entry, self._step, {})

    def __iter__(self) -> Iterator[Any]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


def _has_steps(data: Any) -> bool:
    """Anything else, such as a lone number or text, holds for every step."""
    return bool(getattr(data, "ndim", 0)) or isinstance(data, list | tuple)


def _at(data: Any, step: int, slices: dict[int, Any]) -> Any:
    """An array that is given twice has one slice, as it would in a call of `add`."""
    if type(data) is dict:  # as `_writable` has made all mappings
        return {name: _at(item, step, slices) for name, item in data.items()}
    if not _has_steps(data):
        return data
    if id(data) not in slices:
        slices[id(data)] = data[step]
    return slices[id(data)]


def _writable(data: Any, copies: dict[int, Any]) -> Any:
    """torch would copy each step of a read-only array, which is what `jax.device_get` gives."""
    if isinstance(data, Mapping):
        return {name: _writable(item, copies) for name, item in data.items()}
    if isinstance(data, np.ndarray) and not data.flags.writeable:
        if id(data) not in copies:
            copies[id(data)] = data.copy()
        return copies[id(data)]
    return data


def _length(given: Call) -> int:
    lengths: dict[str, int] = {}
    for name, part in given._asdict().items():
        lengths |= _lengths(name, part)
        is_scalar = part is not None and not (isinstance(part, Mapping) or _has_steps(part))
        if is_scalar or (name == "frames" and not lengths):
            raise ValueError(
                f"add_rollout needs {name} for each step, with time first, and got {part!r:.80}. "
                "For one step, call add."
            )
    (first, steps), *others = lengths.items()
    for name, length in others:
        if length != steps:
            raise ValueError(
                f"{first} has {steps} steps, but {name} has {length}. add_rollout takes everything "
                "with time first, as [steps, envs, ...]."
            )
    return steps


def _lengths(name: str, data: Any) -> dict[str, int]:
    if isinstance(data, Mapping):
        parts = (_lengths(f"{name}[{key!r}]", item) for key, item in data.items())
        return {name: length for part in parts for name, length in part.items()}
    return {name: len(data)} if _has_steps(data) else {}
