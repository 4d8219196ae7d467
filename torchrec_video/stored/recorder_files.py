"""The counts and the episodes of a recorder: their files' names, and the order of those files.

Each rank and each restart writes `TAG.ID.counts.csv` and `TAG.ID.episodes`, with an ID of its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

COUNTS = ".counts.csv"
EPISODES = ".episodes"


class FileName(NamedTuple):
    """The parts of such a file's name."""

    tag: str  # its last part, as clips' names have it
    id: str
    ending: str

    def __str__(self) -> str:
        return f"{self.tag}.{self.id}{self.ending}"

    @property
    def rank(self) -> int | None:
        match = re.match(r"rank(\d+)-", self.id)
        return int(match[1]) if match else None


def parse_name(name: str, ending: str) -> FileName | None:
    """Return the parts of a name with this ending, or `None` for any other file."""
    if not name.endswith(ending) or name.startswith("._"):  # which macOS makes
        return None
    tag, _, id = name.removesuffix(ending).rpartition(".")
    return FileName(tag, id, ending) if tag else None


class Period(NamedTuple):
    """When one process recorded."""

    began: float  # in seconds since 1970
    ended: float
    rank: int | None
    first_step: int
    last_step: int


def step_offsets(periods: Sequence[Period]) -> list[int]:
    """Return what to add to each one's steps, so that a restart comes after what went before it.

    Processes that ran at the same time, and different ranks, stay side by side.
    """
    offsets: dict[int, int] = {}
    offset = end = steps_so_far = 0
    for start in _starts(periods):
        first = min(periods[index].first_step for index in start)
        last = max(periods[index].last_step for index in start)
        offset = max(offset, end - first)
        if (gap := first + offset - end) > steps_so_far:  # as after loading a much later checkpoint
            offsets = {index: own + gap for index, own in offsets.items()}
        offsets |= dict.fromkeys(start, offset)
        end = offset + last + 1
        steps_so_far += last + 1 - first
    return [offsets[index] for index in range(len(periods))]


def _starts(periods: Sequence[Period]) -> list[list[int]]:
    """Return the indices of the periods of each start of the job, oldest first."""
    at_one_time: list[list[int]] = []
    for index in sorted(range(len(periods)), key=lambda index: periods[index][:2]):
        if at_one_time and _is_beside(periods[index], [periods[x] for x in at_one_time[-1]]):
            at_one_time[-1].append(index)
        else:
            at_one_time.append([index])
    starts: list[list[int]] = []
    for group in at_one_time:  # the ranks of a short job may not overlap
        ranks = {periods[index].rank for index in group}
        earlier = {periods[index].rank for index in starts[-1]} if starts else {None}
        if None not in ranks | earlier and ranks.isdisjoint(earlier):
            starts[-1] += group
        else:
            starts.append(group)
    return starts


def _is_beside(period: Period, others: Sequence[Period]) -> bool:
    """Say whether it began while the others ran, and does not follow one of its own rank."""
    own = [other for other in others if other.rank == period.rank] or others
    return period.began < max(other.ended for other in own)
