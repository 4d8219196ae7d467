"""`Recorder.add_rollout`: the arguments of many calls of `add`, with time first."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from torchrec_video.loops.add import Call, loop_of
from torchrec_video.recording import Recording
from torchrec_video.simulators.fields import data_fields
from torchrec_video.steps.nested_arrays import Nested

_ById = dict[int, Nested]  # what was made from each array, by that array's `id`


def add_rollout(recording: Recording, given: Call) -> None:
    """Add all steps. Each run of them takes its own turn, so other calls are served in between."""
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
        copies: _ById = {}
        self._whole = Call(*(_writable(part, copies) for part in given))

    def add_some(self, recording: Recording) -> None:
        """Add as many steps as can go at once, or else the next one alone."""
        loop = loop_of(recording)
        count = loop.add_at_once(self._whole, self.steps, _step_of)
        if count == 0:
            slices: _ById = {}
            loop.add(Call(*(_at(part, self.steps[0], slices) for part in self._whole)))
            count = 1
        self.steps = self.steps[count:]
        if not self.steps and recording.timeline:
            recording.timeline.end_rollout()


def _step_of(whole: Nested, step: int) -> Nested:
    """Return one step of an argument. A mapping's entries are sliced as they are read."""
    if type(whole) is dict:
        return _StepOf(whole, step)
    return _at(whole, step, {})


class _StepOf(Mapping[Hashable, Nested]):
    """One step of a mapping. It slices only what is read, as each slice of a JAX array is an op."""

    def __init__(self, whole: Mapping[Hashable, Nested], step: int) -> None:
        self._whole = whole
        self._step = step

    def __getitem__(self, key: Hashable) -> Nested:
        entry = self._whole[key]
        if getattr(entry, "ndim", 0):
            return entry[self._step]
        return _at(entry, self._step, {})

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)


def _has_steps(data: object) -> bool:
    """Say whether it has an item for each step. A lone number or a text holds for every step."""
    return bool(getattr(data, "ndim", 0)) or isinstance(data, list | tuple)


def _at(data: Nested, step: int, slices: _ById) -> Nested:
    """Return one step. An array that is given twice has one slice, as in a call of `add`."""
    if type(data) is dict:  # as `_writable` has made all mappings
        return {name: _at(item, step, slices) for name, item in data.items()}
    if not _has_steps(data):
        return data
    if id(data) not in slices:
        slices[id(data)] = data[step]
    return slices[id(data)]


def _writable(data: object, copies: _ById) -> Nested:
    """Return the data with a copy of each read-only array, which is what `jax.device_get` gives.

    torch would otherwise copy each step of it.
    """
    if isinstance(data, Mapping):
        return {name: _writable(item, copies) for name, item in data.items()}
    if isinstance(data, np.ndarray) and not data.flags.writeable:
        if id(data) not in copies:
            copies[id(data)] = data.copy()
        return copies[id(data)]
    return data


def _length(given: Call) -> int:
    """Return the number of steps, and check that all arguments have that many."""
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


def _lengths(name: str, data: Nested) -> dict[str, int]:
    """Return the number of steps of each array in it, by the name that an error gives it."""
    lengths = {}
    if isinstance(data, Mapping):
        for key, item in data.items():
            lengths.update(_lengths(f"{name}[{key!r}]", item))
    elif _has_steps(data):
        lengths[name] = len(data)
    return lengths
