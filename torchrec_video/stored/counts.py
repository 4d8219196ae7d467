"""The CSV files of events' counts: their text, and reading them however they were saved since."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_MAX_STEP = 2**53  # the page would round a later one
# A spreadsheet would take such a name for a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"[-=+@'\s]")


class Sums(NamedTuple):
    """What some steps add up to, over all chosen envs."""

    env_steps: int = 0
    returns: int = 0  # the ended episodes that have a finite return, and no missing step
    return_sum: float = 0.0  # of those
    length_sum: int = 0

    def plus(self, other: Sums) -> Sums:
        return Sums(*map(sum, zip(self, other, strict=True)))  # type: ignore[arg-type]


class CountsLine(NamedTuple):
    """One recorder's stretch of steps."""

    first_step: int
    last_step: int
    time: int  # when it ended, in seconds since 1970
    episodes: int  # that ended in it
    events: Mapping[str, int]  # by "name" or "name/cause"
    # The files of earlier releases lack these.
    sums: Sums | None = None
    times: tuple[float, float] | None = None  # when it began and ended, with fractions


_FIRST_COLUMNS = "first_step", "last_step", "time", "episodes"
_FURTHER_COLUMNS = *Sums._fields, "began", "ended"


def counts_text(lines: Sequence[CountsLine]) -> str:
    """Return a file's text."""
    names = list(dict.fromkeys(name for line in lines for name in line.events))
    own = *_FIRST_COLUMNS, *_FURTHER_COLUMNS
    titles = [f"'{x}" if _NEEDS_APOSTROPHE.match(x) or x in own else x for x in names]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*own, *titles])
    for line in lines:
        assert line.sums is not None
        assert line.times is not None
        sums = line.sums._replace(return_sum=float(f"{line.sums.return_sum:.9g}"))
        times = [f"{time:.6f}" for time in line.times]
        counts = [line.events.get(name, 0) for name in names]
        writer.writerow([*line[: len(_FIRST_COLUMNS)], *sums, *times, *counts])
    return text.getvalue()


def read_counts(file: Path) -> list[CountsLine]:
    """Read a file's lines. A damaged one raises `ValueError`."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            titles, *rows = (row for row in csv.reader(stream) if any(row))
        own = len(_FIRST_COLUMNS)
        if tuple(titles[:own]) != _FIRST_COLUMNS:
            raise ValueError
        if tuple(titles[own : own + len(_FURTHER_COLUMNS)]) == _FURTHER_COLUMNS:
            own += len(_FURTHER_COLUMNS)
        names = [title.removeprefix("'") for title in titles[own:]]
        return [
            _line(row[:own], dict(zip(names, map(int, row[own:]), strict=True))) for row in rows
        ]
    except (ValueError, csv.Error):
        raise ValueError(
            f"it must have the columns {', '.join(_FIRST_COLUMNS)} and one for each event, with "
            "commas between whole numbers from 0, and no last step before its first."
        ) from None


def _line(cells: Sequence[str], events: Mapping[str, int]) -> CountsLine:
    first, last, time, episodes = map(int, cells[: len(_FIRST_COLUMNS)])
    if not 0 <= first <= last < _MAX_STEP or min([episodes, *events.values()]) < 0:
        raise ValueError
    line = CountsLine(first, last, time, episodes, events)
    if not (further := cells[len(_FIRST_COLUMNS) :]):
        return line
    env_steps, returns, return_sum, length_sum, began, ended = further
    sums = Sums(int(env_steps), int(returns), float(return_sum), int(length_sum))
    times = float(began), float(ended)
    if min(sums.env_steps, sums.returns) < 0 or not all(map(math.isfinite, times)):
        raise ValueError
    return line._replace(sums=sums, times=times)
