"""Reading a mapping that a `Plot` shows, as one entry."""

from __future__ import annotations

import math

import torch

from torchrec_video.compose.overlays.entries import Entry, Names, Numbers, joined_members
from torchrec_video.steps.results import Results
from torchrec_video.threads.problems import Problems


class MappingEntry:
    """Joins a mapping's members into one entry, with a line of the `Plot` for each number.

    The members are those that it had at first. One that a step lacks is a gap.
    """

    def __init__(self, entry: Entry, names: Names, problems: Problems) -> None:
        self._entry = entry
        self._names = names
        self._problems = problems
        self._gaps: dict[str, Numbers] = {}  # NaN in the shape of each member

    def numbers(self, results: Results) -> Numbers | None:
        """Return the members' numbers side by side, and note their names for the legend."""
        found = {}
        for name, key in self._entry.members(results.numeric_keys()).items():
            if (numbers := results.numbers(key)) is not None:
                found[name] = numbers
        if not found:
            return None
        if not self._gaps:
            self._gaps = {name: _gap(numbers) for name, numbers in found.items()}
        if late := [name for name in found if name not in self._gaps]:
            self._problems.warn_once(
                f"The Plot of {self._entry.key!r} lacks {late}, which came after its first step. "
                "Give every entry from the start, or save the mapping with data= and use redraw.",
                key=f"the late members of {self._entry.key!r}",
            )
        members = {name: found.get(name, gap) for name, gap in self._gaps.items()}
        joined, names = joined_members(members)
        self._names[self._entry] = names
        return joined


def _gap(numbers: Numbers) -> Numbers:
    return numbers._replace(tensor=torch.full_like(numbers.tensor, math.nan, dtype=torch.float32))
