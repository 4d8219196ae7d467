"""`data=`: finding the entries of each step, and putting each on its frame."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video._checks import nested_key, plain
from torchrec_video.compose.camera import key_parts
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.encode.numbers import ALWAYS_THERE, Saved
from torchrec_video.steps.step import Found, Parts, Values
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.row import Mask, Row

MAX_NUMBERS = 65_536
_OWN = "reward", "terminated", "truncated"  # a step's own, which are saved anyway
# torch cannot gather the unsigned ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Datum(NamedTuple):
    """The key of an entry among a row's columns."""

    saved: Saved
    is_observation: bool = False
    is_unsigned: bool = False
    parts: Parts = ()


def parse_data(data: Any) -> tuple[str, ...]:
    """Each key or pattern, with its parts joined by slashes."""
    data = plain(data)
    is_one = isinstance(data, str)
    keys = [data] if is_one else [] if data is None else data
    if not isinstance(keys, list | tuple | set):
        raise TypeError(f"data must be a list of keys, as in ['action', 'reward_*'], got {data!r}.")
    names = ("/".join(key_parts(nested_key("A key in data", key))) for key in keys)
    return tuple(dict.fromkeys(name.removeprefix("next/") for name in names))


class Patterns:
    """Keys that may have `*` in them. One of a mapping takes all that is in it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.compiled = {
            pattern: re.compile(".*".join(map(re.escape, pattern.split("*"))) + "(/.*)?", re.S)
            for pattern in patterns
        }
        self.matches = functools.cache(self._matches)

    def _matches(self, name: str, is_mapping: bool) -> bool:
        """For a mapping, whether anything in it could match."""
        if any(pattern.fullmatch(name) for pattern in self.compiled.values()):
            return True
        heads = (pattern.partition("*") for pattern in self.compiled if is_mapping)
        return any(
            head.startswith(f"{name}/") or (star and name.startswith(head))
            for head, star, _ in heads
        )


class DataInputs:
    """Finds the entries of a step or a reset, on the env's thread."""

    def __init__(self, patterns: tuple[str, ...], has_states: bool, problems: Problems) -> None:
        wanted = Patterns(patterns)
        self._patterns, self.is_wanted = wanted.compiled, wanted.matches
        self._reserved = {*ALWAYS_THERE, *(["state"] if has_states else [])}
        self._problems = problems
        self.has_observations = False
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._failed: set[str] = set()
        self._unseen = set(patterns) - self._reserved

    def entries(self, row: Row, values: Values) -> dict[Any, Tensor]:
        """One that cannot be saved is reported, and is a gap from then on."""
        tensors: dict[Any, Tensor] = {}
        for name, found in values.find(self.is_wanted).items() if self._patterns else ():
            if name in self._failed or (name in _OWN and not found.is_policys):
                continue
            try:
                columns = self._columns(name, found)
            except ValueError as error:
                self._failed.add(name)
                self._problems.add(ValueError(f"data= cannot save {name!r}: {error}"))
                continue
            tensors |= columns
            row.entries |= dict.fromkeys(columns, found.is_policys)
        return tensors

    def unseen(self) -> list[str]:
        """The keys and patterns that no entry has matched."""
        names = [*self.shapes, *self._failed]
        return [x for x in sorted(self._unseen) if not any(map(self._patterns[x].fullmatch, names))]

    def _columns(self, name: str, found: Found) -> dict[Datum, Tensor]:
        is_states = "state" in self._reserved and name.startswith("state/")
        if name in self._reserved or is_states or name.endswith(".present"):
            raise ValueError("the recorder saves an array of its own under that name. Rename it.")
        column, columns = found.column, {}
        if found.parts and isinstance(column, Tensor):
            self.shapes |= {part: () for part, _ in found.parts}
            return {Datum(Saved(name), parts=found.parts): column}
        if isinstance(column, list):
            if not any(present := [item is not None for item in column]):
                return {}
            column = _stacked(column)
            columns[Datum(Saved(name, True))] = torch.tensor(present, device="cpu")
        elif found.present is not None:
            columns[Datum(Saved(name, True))] = found.present
        shape = column.shape[1:]
        if self.shapes.get(name) != shape:
            if name in self.shapes:
                old = list(self.shapes[name])
                raise ValueError(f"its shape changed from {old} to {list(shape)}. Pad it to one.")
            if math.prod(shape) > MAX_NUMBERS or column.is_complex():
                raise ValueError(
                    f"each env has {list(shape)} of {column.dtype}, and it takes up to "
                    f"{MAX_NUMBERS:,} real numbers. Name smaller entries."
                )
            self.shapes[name] = shape
        self.has_observations |= found.is_observation
        signed = _SIGNED.get(column.dtype)
        datum = Datum(Saved(name), found.is_observation, signed is not None)
        return columns | {datum: column if signed is None else column.view(signed)}


def _stacked(items: list[Any]) -> Tensor:
    try:
        tensors = [None if item is None else as_tensor(item) for item in items]
        blank = torch.zeros_like(next(x for x in tensors if x is not None))
        return torch.stack([blank if x is None else x for x in tensors])
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            "it holds text, or no numbers of one shape. For a clip's text, use info=."
        ) from None


class DataReader:
    """The numbers of some envs' present pictures. It changes no array in place."""

    def __init__(self, envs: slice) -> None:
        self.shown: FrameValues = {}
        self._envs = envs

    def step(
        self, row: Row, columns: Mapping[Any, np.ndarray], open_frames: Iterable[Any], number: Any
    ) -> None:
        """What the policy wrote goes on the `open_frames` that show the episodes `number`."""
        moved = None if row.moved is None else row.moved[self._envs]
        for frame in open_frames:
            saw = (
                frame["episode"] == number
                if moved is None
                else (frame["episode"] == number) & moved
            )
            for saved, array, present in _arrays(row, columns, is_policys=True):
                _put(frame, saved, array, saw if present is None else saw & present)
        self._replace(moved, row, columns, only_observations=False)
        if row.reward is not None:
            reward = row.reward[self._envs]
            self.shown[Saved("reward")] = reward if moved is None else _where(moved, reward)

    def restart(self, row: Row, mask: Mask, columns: Mapping[Any, np.ndarray]) -> None:
        """An env that reset itself shows only the observations of its next episode."""
        reward = self.shown.get(Saved("reward"))
        self._replace(mask, row, columns, only_observations=row.kind == "automatic reset")
        if reward is not None:
            self.shown[Saved("reward")] = _where(~mask, reward)

    def _replace(
        self, envs: Mask | None, row: Row, columns: Mapping[Any, Any], only_observations: bool
    ) -> None:
        shown, self.shown = self.shown, {}
        if envs is not None:
            for key, array in shown.items():
                if not key.is_presence and key.name != "reward":
                    self.shown[key] = array
                    self.shown[Saved(key.name, True)] = (
                        shown.get(Saved(key.name, True), True) & ~envs
                    )
        hidden = row.outcome[self._envs] != 0 if row.hides and row.outcome is not None else None
        for saved, array, present in _arrays(row, columns, False, only_observations, hidden):
            if envs is not None:
                present = envs if present is None else envs & present
            _put(self.shown, saved, array, present)


def _arrays(
    row: Row,
    columns: Mapping[Any, np.ndarray],
    is_policys: bool,
    only_observations: bool = False,
    ended: Mask | None = None,
) -> Iterable[tuple[Saved, np.ndarray, Mask | None]]:
    for datum, its_kind in row.entries.items():
        if type(datum) is not Datum or its_kind != is_policys or datum not in columns:
            continue
        if datum.saved.is_presence or (only_observations and not datum.is_observation):
            continue
        array, present = columns[datum], columns.get(Datum(Saved(datum.saved.name, True)))
        if datum.parts:
            yield from ((Saved(name), array[:, at], present) for name, at in datum.parts)
            continue
        if ended is not None and datum.is_observation:
            hidden = ended if row.hides == "all" else ended & _is_blank(array)
            present = ~hidden if present is None else present & ~hidden
        yield datum.saved, array.view(f"u{array.itemsize}") if datum.is_unsigned else array, present


def _is_blank(array: np.ndarray) -> Mask:
    """As TorchRL fills in what an env withholds."""
    values = array.reshape(len(array), -1)
    return (values == 0).all(1) | (values != values).all(1) | (values.astype(float) == -1).all(1)


def _put(values: FrameValues, saved: Saved, array: np.ndarray, envs: Mask | None) -> None:
    """Give these envs their rows of `array`. `None` is all."""
    marks = Saved(saved.name, True)
    if envs is None or envs.all():
        values[saved] = array
        values.pop(marks, None)
    elif saved in values:
        values[saved] = _where(envs, array, values[saved])
        values[marks] = envs | values.get(marks, True)
    else:
        values[saved], values[marks] = array, envs


def _where(mask: Mask, new: np.ndarray, old: np.ndarray | None = None) -> np.ndarray:
    old = np.zeros_like(new) if old is None else old
    return np.where(mask.reshape(-1, *[1] * (new.ndim - 1)), new, old)
