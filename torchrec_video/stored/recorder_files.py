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
    starts: list[list[int]] = []  # the periods of each start of the job
    for index in sorted(range(len(periods)), key=lambda index: periods[index][:2]):
        if starts and _is_beside(periods[index], [periods[other] for other in starts[-1]]):
            starts[-1].append(index)
        else:
            starts.append([index])
    offsets = [0] * len(periods)
    offset = end = 0
    for start in starts:
        offset = max(offset, end - min(periods[index].first_step for index in start))
        end = offset + max(periods[index].last_step for index in start) + 1
        for index in start:
            offsets[index] = offset
    return offsets


def _is_beside(period: Period, others: Sequence[Period]) -> bool:
    ranks = {other.rank for other in others}
    is_new_rank = period.rank is not None and ranks.isdisjoint((None, period.rank))
    return is_new_rank or period.began < max(other.ended for other in others)
