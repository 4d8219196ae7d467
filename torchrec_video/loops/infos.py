"""An env's info as one value or list for each key. An entry is worked out when it is read."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.masks import any_of
from torchrec_video.steps.nested_arrays import where
from torchrec_video.steps.results import FINAL_OBSERVATIONS
from torchrec_video.steps.step import Ends
from torchrec_video.threads.host_copy import Column

_FINAL_INFO = "final_info"


def by_key(info: Any, is_batch: bool) -> Mapping[Any, Any]:
    """An env that lacks an entry has `None`. One that was reset has those of its last step."""
    if type(info) is dict and not info:
        return {}
    if isinstance(info, list | tuple | np.ndarray):
        found: Mapping[Any, Any] = _ListOfInfos(list(info))
    elif not isinstance(info, Mapping):
        return {}
    else:
        found = _MaskedInfo(dict(info.items())) if is_batch else dict(info)
    if (final := found.get(_FINAL_INFO)) is None:
        return found
    return _Overlaid(found, final if isinstance(final, Mapping) else by_key(final, is_batch))


def after_reset(info: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """What `by_key` gave, with the entries of the envs' new episodes where those are told apart."""
    return info.newest if isinstance(info, _Overlaid) else info


class _Keyed(Mapping[Any, Any]):
    def __len__(self) -> int:
        return sum(1 for _ in self)


class _ListOfInfos(_Keyed):
    def __init__(self, infos: Sequence[Any]) -> None:
        self._infos = [info if isinstance(info, Mapping) else {} for info in infos]

    def __iter__(self) -> Iterator[Any]:
        return iter(dict.fromkeys(key for info in self._infos for key in info))

    def __getitem__(self, key: Any) -> Any:
        column = [info.get(key) for info in self._infos]
        if all(item is None for item in column):
            if not any(key in info for info in self._infos):
                raise KeyError(key)
        elif key not in FINAL_OBSERVATIONS and any(isinstance(item, Mapping) for item in column):
            return _ListOfInfos(column)
        return column


class _MaskedInfo(_Keyed):
    """Gymnasium's form, where `_key` says which envs have `key`."""

    def __init__(self, info: Mapping[Any, Any]) -> None:
        self._info = info

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._info else default

    def __iter__(self) -> Iterator[Any]:
        return iter([key for key in self._info if type(key) is not str or key[:1] != "_"])

    def __getitem__(self, key: Any) -> Any:
        value, present = self._info[key], self._info.get(f"_{key}")
        if key in FINAL_OBSERVATIONS:
            return value
        if isinstance(value, Mapping):
            return _MaskedInfo(value)
        if present is None or present.all():
            return value
        return [
            x if is_there else None for x, is_there in zip(value, present.tolist(), strict=True)
        ]


class _Overlaid(_Keyed):
    def __init__(self, info: Mapping[Any, Any], final: Mapping[Any, Any]) -> None:
        self.newest, self._final = info, final

    def __iter__(self) -> Iterator[Any]:
        return (key for key in dict.fromkeys([*self.newest, *self._final]) if key != _FINAL_INFO)

    def __getitem__(self, key: Any) -> Any:
        if (new := self._final.get(key)) is None:
            return self.newest[key]
        old = self.newest.get(key)
        if isinstance(new, Mapping):
            return _Overlaid(old if isinstance(old, Mapping) else {}, new)
        if (
            old is None
            or not isinstance(new, list)
            or isinstance(old, str)
            or not hasattr(old, "__len__")
        ):
            return new
        return [was if now is None else now for was, now in zip(old, new, strict=True)]


class WithoutFinalObservation(_Keyed):
    def __init__(self, info: Mapping[Any, Any]) -> None:
        self._info = info

    def __iter__(self) -> Iterator[Any]:
        return (key for key in self._info if key not in FINAL_OBSERVATIONS)

    def __getitem__(self, key: Any) -> Any:
        if key in FINAL_OBSERVATIONS:
            raise KeyError(key)
        return self._info[key]


def has_final_observation(info: Mapping[Any, Any]) -> bool:
    return _final_entry(info) is not None


def final_observation(info: Mapping[Any, Any], observation: Any, ended: Column) -> Any:
    """The batch, with the terminal observations of the envs that were reset. `None` if unknown."""
    if (final := _final_entry(info)) is None:
        return None
    if _is_per_env(final) and len(final) == len(ended):
        return _with_rows(observation, {row: x for row, x in enumerate(final) if x is not None})
    return _where(ended, final, observation)


class TerminalObservation(_Keyed):
    """The entry "observation" as `final_observation` gives it, which few steps are asked for."""

    def __init__(self, info: Mapping[Any, Any], observation: Any, ends: Ends) -> None:
        self._info, self._observation, self._ends = info, observation, ends

    def __iter__(self) -> Iterator[str]:
        return iter(["observation"])

    def __getitem__(self, key: Any) -> Any:
        if key != "observation":
            raise KeyError(key)
        return self._terminal

    @functools.cached_property
    def _terminal(self) -> Any:
        if (ended := any_of(self._ends)) is None:
            return self._observation
        return final_observation(self._info, self._observation, ended)


def _final_entry(info: Mapping[Any, Any]) -> Any:
    for key in FINAL_OBSERVATIONS:
        if (final := info.get(key)) is not None:
            return None if _is_per_env(final) and all(x is None for x in final) else final
    return None


def _is_per_env(final: Any) -> bool:
    return isinstance(final, list | tuple) or str(getattr(final, "dtype", "")) == "object"


def spread(batch: Any, mask: Column) -> Any:
    """A result that has rows only for the envs of `mask`, with any of those for the others."""
    if isinstance(batch, Mapping):
        return {name: spread(entry, mask) for name, entry in batch.items()}
    if not (isinstance(batch, np.ndarray) and batch.ndim and len(batch) < len(mask)):
        return batch
    rows = np.cumsum(mask.tolist())
    return batch[(rows - 1).clip(0)] if len(batch) == rows[-1] else batch


def _with_rows(batch: Any, replacements: Mapping[int, Any]) -> Any:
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
    is_tensor = isinstance(batch, torch.Tensor)
    batch = batch.clone() if is_tensor else batch.copy()
    for row, new in replacements.items():
        batch[row] = as_tensor(new) if is_tensor else new
    return batch


def _where(ended: Column, final: Any, batch: Any) -> Any:
    """Isaac Lab leaves an old `final_obs` in its info, so only the ended rows can be trusted."""
    if isinstance(batch, Mapping):
        return {name: _where(ended, final.get(name, x), x) for name, x in batch.items()}
    is_known_to_end = len(ended) == 1 and isinstance(ended, np.ndarray)
    if is_known_to_end or getattr(final, "shape", None) != getattr(batch, "shape", ()):
        return final
    return where(ended, final, batch)
