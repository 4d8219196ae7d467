"""States in the place of pictures. They go through a timeline as `[envs, 1, 1, 1, numbers]`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from torchrec_video.compose.camera import Camera, Key, Source
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.selection import Selection

MARKERS = "markers"
AT_END = "\0at the end"  # the first part of a path that no user's state has
States = dict[tuple[str, ...], Tensor]  # by their path in a mapping. A lone array has the empty one


class EachEnv(dict[str, object]):
    """Arrays with one row for each env, whatever the batch's own dimensions are."""


class StateParts(NamedTuple):
    """A step's states with what goes with them."""

    states: Any
    markers: Any = None
    at_end: StateParts | None = None  # as they were just before any reset within the step


def unpack_states(
    output: object, batch_size: Sequence[int], rows: Sequence[int], path: tuple[str, ...] = ()
) -> States:
    """Take `rows` of an array, a mapping of arrays, or a list with either for each env."""
    if isinstance(output, StateParts):
        return _unpack_parts(output, batch_size, rows, path)
    if isinstance(output, EachEnv):
        batch_size = [math.prod(batch_size)]
    if isinstance(output, list | tuple) and output and isinstance(output[0], Mapping):
        output = {name: [state[name] for state in output] for name in output[0]}
    if isinstance(output, Mapping):
        parts = (unpack_states(x, batch_size, rows, (*path, str(k))) for k, x in output.items())
        return {name: tensor for part in parts for name, tensor in part.items()}
    name = "/".join(("state", *path))
    try:
        tensor = as_tensor(output)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(
            f"{name!r} must be an array or a mapping of arrays, got {output!r:.80}. Check "
            "Replay(state=)."
        ) from None
    for leading in (tuple(batch_size), (math.prod(batch_size),)):
        if tensor.shape[: len(leading)] == leading:
            return {path: Selection(leading, rows)(tensor)} if tensor.numel() else {}
    raise ValueError(
        f"{name!r} has the shape {list(tensor.shape)}, but the batch is {list(batch_size)}. A "
        "state has the envs first."
    )


def _unpack_parts(
    parts: StateParts, batch_size: Sequence[int], rows: Sequence[int], path: tuple[str, ...]
) -> States:
    states = unpack_states(parts.states, batch_size, rows, path)
    if parts.markers is not None:
        if path in states:  # a lone array is MuJoCo's
            states = {(*path, "qpos"): states[path]}
        states |= _checked_markers(parts.markers, batch_size, rows, (*path, MARKERS))
    if parts.at_end is not None:
        states |= _unpack_parts(parts.at_end, batch_size, rows, (AT_END,))
    return states


def _checked_markers(
    given: object, batch_size: Sequence[int], rows: Sequence[int], path: tuple[str, ...]
) -> States:
    if not isinstance(given, Mapping):
        raise TypeError(f"markers= must return a mapping of names to arrays, got {given!r:.80}.")
    markers = unpack_states(given, batch_size, rows, path)
    for name, tensor in markers.items():
        if tensor.ndim < 2 or tensor.shape[-1] not in (3, 6):
            raise ValueError(
                f"The marker {name[-1]!r} has {list(tensor.shape[1:])} numbers for each env. Give "
                "points as [..., 3], and arrows as [..., 6]: a start and a vector."
            )
    return markers


def read_states(
    camera: Camera, states: States, sources: list[Source]
) -> tuple[list[Source], list[Tensor]]:
    """Return the states as views, with their `sources`, which the first call makes."""
    if not sources:
        sources = [state_source(camera, path, path, x.shape[1:]) for path, x in states.items()]
        if len({source.name for source in sources}) < len(sources):
            raise ValueError(
                f"Two of the state's keys {list(states)} read the same when joined by '/', as they "
                "are in a file. Rename one."
            )
    if [(source.key, source.shape) for source in sources] != [
        (path, tensor.shape[1:]) for path, tensor in states.items()
    ]:
        was = {source.name: list(source.shape) for source in sources}
        now = {"/".join(("state", *path)): list(x.shape[1:]) for path, x in states.items()}
        raise ValueError(
            f"The state changed from {was} to {now}. Give it one form for a whole run."
        )
    return sources, [as_view(tensor) for tensor in states.values()]


def state_source(camera: Camera, key: Key, path: Sequence[str], shape: Sequence[int]) -> Source:
    """Describe one of a state's arrays, and check a `qpos` against its model."""
    name, size = "/".join(("state", *path)), getattr(camera, "qpos_size", None)
    if size is not None and name in ("state", "state/qpos") and math.prod(shape) != size:
        raise ValueError(
            f"The model needs a qpos of {size} numbers, and state= gives {list(shape)} for each "
            "env. Have it give MjData, its qpos, or a mapping of its fields."
        )
    return Source(name, key, camera, shape=tuple(shape), path=tuple(path))


def as_view(states: Tensor) -> Tensor:
    """Give states the dimensions of pictures."""
    return states.reshape(states.shape[0], 1, 1, 1, -1)
