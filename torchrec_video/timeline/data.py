"""`data=`: finding the entries of each step."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.results import Match, Results, Role
from torchrec_video.stored.record import ALWAYS_THERE, is_for_redraw
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.row import Datum, Row, RowEntries

MAX_NUMBERS = 65_536
_OWN = "reward", "terminated", "truncated"  # a step's own, which are saved anyway
# torch cannot gather the unsigned ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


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
        self._is_term_wanted = Patterns(x for x in patterns if x != "*").matches
        self.policy_keys: set[str] = set()
        self._reserved = {*ALWAYS_THERE, *(["state"] if has_states else [])}
        self._problems = problems
        self.has_observations = False
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._failed: set[str] = set()
        self._unseen = set(patterns) - self._reserved

    def entries(self, row: Row, results: Results, roles: Collection[Role]) -> RowEntries:
        """Return the entries that have these `roles`, and note each one's in the row.

        One that cannot be saved is reported, and is a gap from then on.
        """
        tensors: RowEntries = {}
        if not self._patterns:
            return tensors
        for name, found in results.matching(self.is_wanted, self._is_term_wanted).items():
            is_saved_anyway = name in _OWN and found.role is not Role.POLICY
            if name in self._failed or is_saved_anyway or found.role not in roles:
                continue
            try:
                columns = self._columns(name, found)
            except ValueError as error:
                self._failed.add(name)
                self._problems.add(ValueError(f"data= cannot save {name!r}: {error}"))
                continue
            tensors.update(columns.items())
            row.entries.update(dict.fromkeys(columns, found.role).items())
            if found.role is Role.POLICY:
                self.policy_keys.add(name)
        return tensors

    def unseen(self) -> list[str]:
        """The keys and patterns that no entry has matched."""
        names = [*self.shapes, *self._failed]
        return [x for x in sorted(self._unseen) if not any(map(self._patterns[x].fullmatch, names))]

    def _columns(self, name: str, found: Match) -> dict[Datum, Tensor]:
        is_states = "state" in self._reserved and name.startswith("state/")
        if name in self._reserved or is_states or name.endswith(".present") or is_for_redraw(name):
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
        self.has_observations |= found.role is Role.OBSERVATION
        signed = _SIGNED.get(column.dtype)
        datum = Datum(Saved(name), signed is not None)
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
