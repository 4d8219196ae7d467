"""Reading done flags, reset masks and scalars for the chosen envs, on their device."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.steps.masks import any_of
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import Column

Flags = list[list[Tensor]]  # the entries of each field of `Ends`
Fingerprint = list[tuple[int, int | None]]  # each one's id and `edit_count`


def top_entries(data: TensorDictBase) -> Mapping[str, Any]:
    """Return the top entries as a mapping, which is many times faster to ask."""
    return dict(data.items()) if type(data) is TensorDict else _LazyEntries(data)


class _LazyEntries(Mapping[str, Any]):
    """The entries of a lazy TensorDict, which builds each one that is read."""

    def __init__(self, data: TensorDictBase) -> None:
        self._data = data

    def __getitem__(self, name: str) -> Any:
        if (entry := self._data.get(name, None)) is None:
            raise KeyError(name)
        return entry

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.keys())

    def __len__(self) -> int:
        return len(self._data.keys())


def keys_named(data: TensorDictBase, *names: str) -> list[Key]:
    """Return the keys with these names: at the root if there are any, and else the agents'."""
    if at_root := [name for name in names if data.get(name, None) is not None]:
        return list(at_root)
    return [key for key in data.keys(True, True) if key_parts(key)[-1] in names]


def reset_mask(data: TensorDictBase | None, selection: Selection) -> Column | None:
    """Return the rows that a reset is asked for, or `None` for all."""
    if data is None or not selection.batch_size:
        return None
    mask = _any_of([data.get(key) for key in keys_named(data, "_reset")], selection)
    return mask.copy() if isinstance(mask, np.ndarray) else mask


def done_flags(data: TensorDictBase) -> Flags:
    """Return the flags at the root if there are any, and else those of all groups of agents."""
    found = [[] if entry is None else [entry] for entry in map(top_entries(data).get, Ends._fields)]
    if any(found):
        return found
    groups = {key_parts(key)[:-1] for key in keys_named(data, *Ends._fields)}
    found = [[data.get((*group, name), None) for group in groups] for name in Ends._fields]
    return [[entry for entry in entries if entry is not None] for entries in found]


def fingerprint(flags: Flags) -> Fingerprint:
    """Return what changes when the flags are replaced or edited, with no look at their values."""
    return [(id(entry), edit_count(entry)) for entries in flags for entry in entries]


def edit_count(tensor: Tensor) -> int | None:
    """Return how often it was changed in place. Under `inference_mode` torch does not count."""
    return None if tensor.is_inference() else tensor._version


def ends(flags: Flags, selection: Selection) -> Ends:
    """Return the chosen envs' flags, each over all of an env's agents."""
    return Ends(*[_any_of(entries, selection) for entries in flags])


def ended_envs(data: TensorDictBase) -> Column | None:
    """Return those of the whole batch that have ended."""
    return any_of(ends(done_flags(data), Selection(data.batch_size)))


def scalar(data: TensorDictBase, key: Key, selection: Selection) -> Tensor | None:
    """Return the entry as one number for each row, or `None` if it is missing or is not that."""
    entry = data.get(key, None) if key in data.keys(True) else None
    if not isinstance(entry, Tensor) or entry.numel() != data.batch_size.numel():
        return None
    return selection(entry.detach()).reshape(len(selection))


def _any_of(entries: list[Tensor], selection: Selection) -> Column | None:
    return functools.reduce(operator.or_, map(selection.flags, entries)) if entries else None
