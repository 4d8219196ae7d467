"""`data=`: finding the entries of each step."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Iterable

import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.results import Match, Results, Role
from torchrec_video.stored.record import ALWAYS_THERE, is_for_redraw
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.row import Datum, Row, RowEntries

MAX_NUMBERS = 65_536
_ALWAYS_SAVED = "reward", "terminated", "truncated"  # a step's own columns
# torch cannot gather these unsigned dtypes, so they travel as signed ones.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class Patterns:
    """Matches names against keys that may have `*` in them.

    A key that names a mapping matches all that is in it.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.compiled = {
            pattern: re.compile(".*".join(map(re.escape, pattern.split("*"))) + "(/.*)?", re.S)
            for pattern in patterns
        }
        self.matches = functools.cache(self._matches)

    def _matches(self, name: str, is_mapping: bool) -> bool:
        """Say whether the name matches, or for a mapping whether anything in it could."""
        if any(pattern.fullmatch(name) for pattern in self.compiled.values()):
            return True
        if not is_mapping:
            return False
        for pattern in self.compiled:
            head, star, _ = pattern.partition("*")
            if head.startswith(f"{name}/") or (star and name.startswith(head)):
                return True
        return False


class DataInputs:
    """Finds the entries of a step or a reset, on the env's thread."""

    def __init__(self, patterns: tuple[str, ...], has_states: bool, problems: Problems) -> None:
        wanted = Patterns(patterns)
        self._patterns = wanted.compiled
        self.is_wanted = wanted.matches
        self._is_term_wanted = Patterns(x for x in patterns if x != "*").matches
        self.policy_keys: set[str] = set()
        self._reserved = set(ALWAYS_THERE)  # the names of the recorder's own arrays
        if has_states:
            self._reserved.add("state")
        self._problems = problems
        self.has_observations = False
        self.shapes: dict[str, tuple[int, ...]] = {}  # one env's, for each entry so far
        self._failed: set[str] = set()
        self._expected = set(patterns) - self._reserved

    def entries(self, row: Row, results: Results, roles: Collection[Role]) -> RowEntries:
        """Return the entries that have these `roles`, and note each one's in the row.

        One that cannot be saved is reported, and is a gap from then on.
        """
        tensors: RowEntries = {}
        if not self._patterns:
            return tensors
        for name, found in results.matching(self.is_wanted, self._is_term_wanted).items():
            is_saved_anyway = name in _ALWAYS_SAVED and found.role is not Role.POLICY
            if name in self._failed or is_saved_anyway or found.role not in roles:
                continue
            try:
                columns = self._columns(name, found)
            except ValueError as error:
                self._failed.add(name)
                self._problems.add(ValueError(f"data= cannot save {name!r}: {error}"))
                continue
            tensors.update(columns.items())
            row.entries = {**row.entries, **dict.fromkeys(columns, found.role)}
            if found.role is Role.POLICY:
                self.policy_keys.add(name)
        return tensors

    def unseen(self) -> list[str]:
        """Return the keys and patterns that no entry has matched."""
        names = [*self.shapes, *self._failed]
        return [
            pattern
            for pattern in sorted(self._expected)
            if not any(map(self._patterns[pattern].fullmatch, names))
        ]

    def _columns(self, name: str, found: Match) -> dict[Datum, Tensor]:
        """Return the entry's column, and its mask if some envs may lack it.

        An entry that cannot be saved raises a `ValueError` that says why.
        """
        is_states = "state" in self._reserved and name.startswith("state/")
        if name in self._reserved or is_states or name.endswith(".present") or is_for_redraw(name):
            raise ValueError("the recorder saves an array of its own under that name. Rename it.")
        column = found.column
        if found.parts and isinstance(column, Tensor):
            self.shapes |= {part: () for part, _ in found.parts}
            return {Datum(Saved(name), parts=found.parts): column}
        columns = {}
        if isinstance(column, list):
            present = [item is not None for item in column]
            if not any(present):
                return {}
            column = _stacked(column)
            columns[Datum(Saved(name, is_presence=True))] = torch.tensor(present, device="cpu")
        elif found.present is not None:
            columns[Datum(Saved(name, is_presence=True))] = found.present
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
        if found.role is Role.OBSERVATION:
            self.has_observations = True
        if column.dtype in _SIGNED:
            columns[Datum(Saved(name), is_unsigned=True)] = column.view(_SIGNED[column.dtype])
        else:
            columns[Datum(Saved(name))] = column
        return columns


def _stacked(items: list[object]) -> Tensor:
    """Stack the envs' items, with zeros for an env that has `None`."""
    try:
        tensors = [None if item is None else as_tensor(item) for item in items]
        blank = torch.zeros_like(next(x for x in tensors if x is not None))
        return torch.stack([blank if x is None else x for x in tensors])
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            "it holds text, or no numbers of one shape. For a clip's text, use info=."
        ) from None
