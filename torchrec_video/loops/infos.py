"""An env's info as one value or list for each key. An entry is worked out when it is read."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.masks import any_of
from torchrec_video.steps.nested_arrays import Nested, where
from torchrec_video.steps.results import FINAL_OBSERVATIONS, Entries
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import Column

_FINAL_INFO = "final_info"


def by_key(info: object, is_batch: bool) -> Entries:
    """Return an info of any library's form as one mapping for the whole batch.

    An env that lacks an entry has `None`. One that was reset has the entries of its last step.
    """
    if type(info) is dict and not info:
        return {}
    found: Entries
    if isinstance(info, list | tuple | np.ndarray):
        found = _ListOfInfos(list(info))
    elif not isinstance(info, Mapping):
        return {}
    elif is_batch:
        found = _MaskedInfo(dict(info.items()))
    else:
        found = dict(info)
    if (final := found.get(_FINAL_INFO)) is None:
        return found
    if not isinstance(final, Mapping):
        final = by_key(final, is_batch)
    return _WithFinalInfo(found, final)


def after_reset(info: Entries) -> Entries:
    """Return a result of `by_key` with the new episodes' entries, if the env tells them apart."""
    if type(info) is _WithFinalInfo:
        return info.newest
    return info


class _LazyMapping(Mapping[Hashable, object]):
    """A mapping that works its entries out when they are read, and so must count its keys."""

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _ListOfInfos(_LazyMapping):
    """An info for each env, read as a list for each key."""

    def __init__(self, infos: Sequence[object]) -> None:
        self._infos = [info if isinstance(info, Mapping) else {} for info in infos]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(dict.fromkeys(key for info in self._infos for key in info))

    def __getitem__(self, key: Hashable) -> object:
        column = [info.get(key) for info in self._infos]
        if all(item is None for item in column):
            if not any(key in info for info in self._infos):
                raise KeyError(key)
        elif key not in FINAL_OBSERVATIONS and any(isinstance(item, Mapping) for item in column):
            return _ListOfInfos(column)
        return column


class _MaskedInfo(_LazyMapping):
    """A vector env's info in Gymnasium's form, where `_key` says which envs have `key`."""

    def __init__(self, info: Entries) -> None:
        self._info = info

    def get(self, key: Hashable, default: object = None) -> Any:
        if key not in self._info:
            return default
        return self[key]

    def __iter__(self) -> Iterator[Hashable]:
        return iter([key for key in self._info if type(key) is not str or key[:1] != "_"])

    def __getitem__(self, key: Hashable) -> object:
        value = self._info[key]
        if key in FINAL_OBSERVATIONS:
            return value
        if isinstance(value, Mapping):
            return _MaskedInfo(value)
        present = self._info.get(f"_{key}")
        if present is None or present.all():
            return value
        pairs = zip(value, present.tolist(), strict=True)
        return [item if is_there else None for item, is_there in pairs]


class _WithFinalInfo(_LazyMapping):
    """An info in which the envs that were reset have the entries of their "final_info"."""

    def __init__(self, info: Entries, final: Entries) -> None:
        self.newest = info
        self._final = final

    def __iter__(self) -> Iterator[Hashable]:
        return (key for key in dict.fromkeys([*self.newest, *self._final]) if key != _FINAL_INFO)

    def __getitem__(self, key: Hashable) -> object:
        if (final := self._final.get(key)) is None:
            return self.newest[key]
        newest = self.newest.get(key)
        if isinstance(final, Mapping):
            return _WithFinalInfo(newest if isinstance(newest, Mapping) else {}, final)
        if not isinstance(final, list):  # all envs have it
            return final
        if newest is None or isinstance(newest, str) or not hasattr(newest, "__len__"):
            return final  # there is no item for each env to fill its gaps with
        return [new if last is None else last for new, last in zip(newest, final, strict=True)]


class WithoutFinalObservation(_LazyMapping):
    """An info with its terminal observations hidden."""

    def __init__(self, info: Entries) -> None:
        self._info = info

    def __iter__(self) -> Iterator[Hashable]:
        return (key for key in self._info if key not in FINAL_OBSERVATIONS)

    def __getitem__(self, key: Hashable) -> object:
        if key in FINAL_OBSERVATIONS:
            raise KeyError(key)
        return self._info[key]


def has_final_observation(info: Entries) -> bool:
    """Say whether the info has a terminal observation of any env."""
    return _final_entry(info) is not None


def final_observation(info: Entries, observation: object, ended: Column) -> Nested:
    """Return the batch with the `ended` envs' terminal observations, or `None` if unknown."""
    if (final := _final_entry(info)) is None:
        return None
    if _is_per_env(final) and len(final) == len(ended):
        terminal_rows = {row: item for row, item in enumerate(final) if item is not None}
        return _with_rows(observation, terminal_rows)
    return _with_ended_rows(ended, final, observation)


class TerminalObservation(_LazyMapping):
    """A mapping whose one entry, "observation", is as `final_observation` gives it.

    That is worked out only when it is read, as few steps are asked for it.
    """

    def __init__(self, info: Entries, observation: object, ends: Ends) -> None:
        self._info = info
        self._observation = observation
        self._ends = ends

    def __iter__(self) -> Iterator[str]:
        return iter(["observation"])

    def __getitem__(self, key: Hashable) -> object:
        if key != "observation":
            raise KeyError(key)
        return self._terminal

    @functools.cached_property
    def _terminal(self) -> object:
        if (ended := any_of(self._ends)) is None:
            return self._observation
        return final_observation(self._info, self._observation, ended)


def _final_entry(info: Entries) -> Nested:
    """Return the info's entry of terminal observations, or `None` if no env has one."""
    for key in FINAL_OBSERVATIONS:
        if (final := info.get(key)) is None:
            continue
        if _is_per_env(final) and all(item is None for item in final):
            return None
        return final
    return None


def _is_per_env(final: object) -> bool:
    """Say whether it has a separate item for each env, instead of being a batch."""
    return isinstance(final, list | tuple) or str(getattr(final, "dtype", "")) == "object"


def spread(batch: object, mask: Column) -> Nested:
    """Widen a result that has rows only for the envs of `mask`. The others get any of its rows."""
    if isinstance(batch, Mapping):
        return {name: spread(entry, mask) for name, entry in batch.items()}
    if not (isinstance(batch, np.ndarray) and batch.ndim and len(batch) < len(mask)):
        return batch
    counts = np.cumsum(mask.tolist())
    if len(batch) != counts[-1]:
        return batch
    return batch[(counts - 1).clip(0)]


def _with_rows(batch: Nested, replacements: Mapping[int, Nested]) -> Nested:
    """Return a copy of the batch in which some rows are replaced."""
    if isinstance(batch, Mapping):
        return {
            name: _with_rows(entry, {row: new[name] for row, new in replacements.items()})
            for name, entry in batch.items()
        }
    if isinstance(batch, list | tuple):
        if not any(isinstance(new, tuple) for new in replacements.values()):  # such as texts
            return type(batch)(replacements.get(row, old) for row, old in enumerate(batch))
        return tuple(
            _with_rows(entry, {row: new[at] for row, new in replacements.items()})
            for at, entry in enumerate(batch)
        )
    if not hasattr(batch, "shape"):
        return batch
    if isinstance(batch, torch.Tensor):
        batch = batch.clone()
        replacements = {row: as_tensor(new) for row, new in replacements.items()}
    else:
        batch = batch.copy()
    for row, new in replacements.items():
        batch[row] = new
    return batch


def _with_ended_rows(ended: Column, final: Nested, batch: Nested) -> Nested:
    """Return the batch with the `ended` rows of `final`, which is a whole batch too.

    Isaac Lab leaves an old `final_obs` in its info, so only the ended rows can be trusted.
    """
    if isinstance(batch, Mapping):
        return {
            name: _with_ended_rows(ended, final.get(name, entry), entry)
            for name, entry in batch.items()
        }
    is_known_to_end = len(ended) == 1 and isinstance(ended, np.ndarray)
    if is_known_to_end or getattr(final, "shape", None) != getattr(batch, "shape", ()):
        return final
    return where(ended, final, batch)
