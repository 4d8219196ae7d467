"""Reading a mapping that a `Plot` shows, as one entry."""

from __future__ import annotations

import math

import torch

from torchrec_video.compose.camera import Key
from torchrec_video.compose.overlays.entries import Entry, Names, Numbers, joined_members
from torchrec_video.steps.results import Results
from torchrec_video.threads.problems import Problems


class MappingEntry:
    """Its lines are the members that it had at first. One that a step lacks is a gap."""

    def __init__(self, entry: Entry, names: Names, problems: Problems) -> None:
        self._entry, self._names, self._problems = entry, names, problems
        self._gaps: dict[str, Numbers] = {}

    def numbers(self, results: Results) -> Numbers | None:
        keys: dict[str, Key] = self._entry.members(results.numeric_keys())
        found = {name: x for name, key in keys.items() if (x := results.numbers(key)) is not None}
        if not found:
            return None
        self._gaps = self._gaps or {name: _gap(numbers) for name, numbers in found.items()}
        if late := [name for name in found if name not in self._gaps]:
            self._problems.warn_once(
                f"The Plot of {self._entry.key!r} lacks {late}, which came after its first step. "
                "Give every entry from the start, or save the mapping with data= and use redraw.",
                key=f"the late members of {self._entry.key!r}",
            )
        members = {name: found.get(name, gap) for name, gap in self._gaps.items()}
        joined, self._names[self._entry] = joined_members(members)
        return joined


def _gap(numbers: Numbers) -> Numbers:
    return numbers._replace(tensor=torch.full_like(numbers.tensor, math.nan, dtype=torch.float32))
