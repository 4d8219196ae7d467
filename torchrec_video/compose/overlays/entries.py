"""The entries that overlays show, and the shapes that each kind of overlay takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts

LABEL_FIELDS = ("env", "camera", "episode", "step", "return")
NO_ENV = -1  # as the number of a viewport's env
MAX_NUMBERS = 64
MAX_BARS = 256
_MAX_ASPECT = 4


# NumPy arrays with a row for each cell. The keys are "env", "episode", "step", "return", "outcome",
# an `Entry`, (field, entry) for each field of its `Curve`, and a `Text` for its captions. An entry
# is NaN where it is absent, and left out until its shape is known.
FrameValues = dict[Any, np.ndarray]


class Numbers(NamedTuple):
    """An entry as `[rows, ...]`."""

    tensor: Tensor
    agent_dims: int = 0  # how many of the further dimensions are known to count agents


class Entry(NamedTuple):
    """A key, as one kind of overlay reads it."""

    key: Key
    # Gives a row for each env, or raises a ValueError that says what it takes.
    form: Callable[[Key, Numbers], Tensor]

    @property
    def name(self) -> str:
        return key_parts(self.key)[-1]

    @property
    def path(self) -> str:
        """As a clip's numbers and labels name it."""
        return "/".join(key_parts(self.key)).removeprefix("next/")

    def members(self, keys: Iterable[Key]) -> dict[str, Key]:
        """For a mapping: those of the `keys` that lie in it, by their names there."""
        paths = {Entry(key, self.form).path: key for key in keys}
        start = f"{self.path}/"
        return {path.removeprefix(start): x for path, x in paths.items() if path.startswith(start)}


# The names of an entry's numbers, once they are known.
Names = dict[Entry, tuple[str, ...]]


def joined_members(members: Mapping[str, Numbers]) -> tuple[Numbers, tuple[str, ...]]:
    """A mapping's entries as one, with a name for each of its numbers."""
    flat = {name: x.tensor.reshape(len(x.tensor), -1).float() for name, x in members.items()}
    names = [
        name if tensor.shape[1] == 1 else f"{name}[{index}]"
        for name, tensor in flat.items()
        for index in range(tensor.shape[1])
    ]
    return Numbers(torch.cat(list(flat.values()), 1), 1), tuple(names)


def names_from(labels: Mapping[str, Sequence[str]], entries: Iterable[Entry]) -> Names:
    return {x: _without_shared_words(labels[x.path]) for x in entries if labels.get(x.path)}


def _without_shared_words(labels: Sequence[str]) -> tuple[str, ...]:
    """
    >>> _without_shared_words(["robot/FR_hip_joint", "robot/FL_calf_joint"])
    ('FR_hip', 'FL_calf')
    """
    short = [label.rpartition("/")[2] for label in labels]
    stems, _, endings = zip(*(label.rpartition("_") for label in short), strict=True)
    short = list(stems) if len(set(endings)) == 1 and all(stems) else short
    return tuple(short if len(set(short)) == len(labels) else labels)


def as_numbers(key: Key, found: Numbers) -> Tensor:
    """`[rows, agents, n]`. Where `n` is over 1, the painter tells one-hot from several numbers."""
    tensor, shape = found.tensor, found.tensor.shape[1:]
    is_number = len(shape) == found.agent_dims or "reward" in key_parts(key)[-1]
    tensor = tensor.reshape(len(tensor), -1, 1 if is_number else shape[-1])
    _, agents, count = tensor.shape
    if agents * count > MAX_NUMBERS and tensor.dtype in (torch.int64, torch.bool) and count > 1:
        ones = tensor.long().abs().sum(2, keepdim=True)
        # On a GPU, checking would wait. There, a vector that is not one-hot shows as absent.
        if not ones.is_cpu or ones.max() <= 1:
            tensor = tensor.long().argmax(2, keepdim=True).float().where(ones == 1, math.nan)
    if sum(side > 1 for side in shape) > 2 or math.prod(tensor.shape[1:]) > MAX_NUMBERS:
        raise ValueError(
            f"a Label or Plot takes up to {MAX_NUMBERS} numbers, or a one-hot vector of int64"
        )
    return tensor


def as_vectors(key: Key, found: Numbers) -> Tensor:
    """`[rows, agents, bars]`. A number for each agent is one group of bars."""
    shape = [side for side in found.tensor.shape[1:] if side > 1]
    if len(shape) > 2 or math.prod(shape) > MAX_BARS:
        raise ValueError(f"Bars takes a vector, or one for each agent: up to {MAX_BARS} numbers")
    return found.tensor.reshape(len(found.tensor), -1, shape[-1] if shape else 1).float()


def as_maps(key: Key, found: Numbers) -> Tensor:
    """`[rows, maps, height, width]`."""
    maps, shape = found.tensor.float(), list(found.tensor.shape[1 + found.agent_dims :])
    if len(shape) > 2 and (shape[-1] == 1 or (shape[-1] == 3 and shape[-2] > 3 * _MAX_ASPECT)):
        maps, shape = maps.mean(-1), shape[:-1]  # channels last
    side = math.isqrt(shape[-1]) if shape else 0
    # [heads, patches] is told from [height, width] by being far wider than any picture.
    has_heads = len(shape) > 1 and side > 4 and shape[-1] > _MAX_ASPECT * shape[-2]
    if (len(shape) == 1 or has_heads) and side**2 == shape[-1] > 1:  # a weight for each patch
        shape = [side, side]
    if len(shape) < 2:
        raise ValueError("a Heatmap takes [height, width], or a square map that was flattened")
    return maps.reshape(len(maps), -1, *shape[-2:])


def as_given(key: Key, found: Numbers) -> Tensor:
    return found.tensor


def as_floats(values: np.ndarray) -> np.ndarray:
    """Convert an entry to floats, as only those can be NaN where it is absent."""
    is_wide = values.dtype in (np.float64, np.int64, np.int32)
    return values.astype(np.float64 if is_wide else np.float32, copy=False)


class OneHot:
    """An entry counts as one-hot for as long as it has been so in every env and frame."""

    def __init__(self) -> None:
        self._is_possible = True

    def fits(self, values: np.ndarray) -> bool:
        """Take in a frame's `[cells, agents, n]`."""
        if values.shape[2] == 1 or not self._is_possible:
            return False
        present = values[~np.isnan(values).any(2)]
        ones = (present == 1).sum(1)
        self._is_possible = bool((ones == 1).all() and np.count_nonzero(present) == len(present))
        return self._is_possible
