"""A recorder's counts over all its ranks and restarts, in the one order that every figure uses."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchrec_video.stored.counts import CountsLine, Sums, read_counts
from torchrec_video.stored.recorder_files import COUNTS, Period, parse_name, step_offsets

PARTS_OF_A_RUN = 5  # its first and its last fifth are compared


class Total(NamedTuple):
    """What happened in some lines of the counts."""

    events: Counter[str]
    episodes: int
    steps: int  # of whole batches
    sums: Sums | None  # unless an earlier release wrote any of the lines

    @property
    def mean_return(self) -> float | None:
        return self.sums.return_sum / self.sums.returns if self.sums and self.sums.returns else None

    @property
    def mean_length(self) -> float | None:
        return self.sums.length_sum / self.sums.returns if self.sums and self.sums.returns else None


class CountsFile(NamedTuple):
    """One rank's counts since one start."""

    id: str
    lines: list[CountsLine]
    offset: int = 0  # what its steps are moved by, to come after those of earlier starts


class Trend:
    """The counts by their places: a place is a step, with those of the earlier starts added.

    Attributes:
        lines: Of all files, in order, with places as their steps.
        has_sums: Whether all have the env's own steps. Else only those of whole batches are known.
    """

    def __init__(self, files: Sequence[CountsFile]) -> None:
        self.files = files
        moved = [
            line._replace(
                first_step=line.first_step + file.offset, last_step=line.last_step + file.offset
            )
            for file in files
            for line in file.lines
        ]
        self.lines = sorted(moved, key=lambda line: line.first_step)
        self.has_sums = all(line.sums for line in self.lines)

    def exposure(self, total: Total) -> int:
        """Return the steps in which the events of `total` could happen."""
        return total.sums.env_steps if self.has_sums and total.sums else total.steps

    def fifths(self) -> tuple[Total, Total] | None:
        """Return the run's first and last fifth, if whole lines make up over half of each."""
        first = self.lines[0].first_step
        end = max(line.last_step for line in self.lines) + 1
        length = (end - first) / PARTS_OF_A_RUN
        early = [line for line in self.lines if line.last_step < first + length]
        late = [line for line in self.lines if line.first_step >= end - length]
        if not (early and late):
            return None
        early_end = max(line.last_step for line in early) + 1
        if min(early_end - first, end - late[0].first_step) * 2 < length:
            return None
        return total_of(early), total_of(late)


def read_trend(paths: Sequence[Path], problems: list[str]) -> Trend | None:
    """Read a recorder's counts. A damaged file adds a message to `problems`."""
    files, periods = [], []
    for path in sorted(paths):
        name = parse_name(path.name, COUNTS)
        try:
            lines = read_counts(path)
        except (OSError, ValueError) as error:
            problems.append(f"Skipped the counts {path}: {error}")
            continue
        if lines and name:
            files.append(CountsFile(name.id, lines))
            periods.append(_period_of(lines, name.rank))
    pairs = zip(files, step_offsets(periods), strict=True)
    return Trend([file._replace(offset=offset) for file, offset in pairs]) if files else None


def total_of(lines: Sequence[CountsLine]) -> Total:
    events: Counter[str] = Counter()
    for line in lines:
        events.update(line.events)
    sums = [line.sums for line in lines if line.sums]
    return Total(
        events=+events,
        episodes=sum(line.episodes for line in lines),
        steps=sum(line.last_step - line.first_step + 1 for line in lines),
        sums=functools.reduce(Sums.plus, sums, Sums()) if len(sums) == len(lines) else None,
    )


def _period_of(lines: Sequence[CountsLine], rank: int | None) -> Period:
    # An earlier release has only the end of each line, rounded down to a second.
    times = [line.times or (line.time, line.time + 1) for line in lines]
    return Period(
        began=min(began for began, _ in times),
        ended=max(ended for _, ended in times),
        rank=rank,
        first_step=min(line.first_step for line in lines),
        last_step=max(line.last_step for line in lines),
    )
