"""The CSV files of events' counts: their text, and reading them however they were saved since."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_ENDING = ".counts.csv"
_MAX_STEP = 2**53  # the page would round a later one
# A spreadsheet would take such a name for a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"[-=+@'\s]")


class CountsLine(NamedTuple):
    """One recorder's stretch of steps."""

    first_step: int
    last_step: int
    time: int  # when it ended, in seconds since 1970
    episodes: int  # that ended in it
    events: Mapping[str, int]  # by "name" or "name/cause"


_OWN_COLUMNS = CountsLine._fields[:-1]


def counts_name(tag: str, own_word: str) -> str:
    """`tag` is its last part, as clips' names have it."""
    return f"{tag}.{own_word}{_ENDING}"


def tag_of_counts(name: str) -> str | None:
    """`None` for any other file."""
    is_ours = name.endswith(_ENDING) and not name.startswith("._")  # which macOS makes
    return name.removesuffix(_ENDING).rpartition(".")[0] if is_ours else None


def counts_text(lines: Sequence[CountsLine]) -> str:
    names = list(dict.fromkeys(name for line in lines for name in line.events))
    titles = [f"'{x}" if _NEEDS_APOSTROPHE.match(x) or x in _OWN_COLUMNS else x for x in names]
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*_OWN_COLUMNS, *titles])
    writer.writerows([*line[:-1], *(line.events.get(x, 0) for x in names)] for line in lines)
    return text.getvalue()


def read_counts(file: Path) -> list[CountsLine]:
    """A damaged file raises `ValueError`."""
    own = len(_OWN_COLUMNS)
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            titles, *rows = (row for row in csv.reader(stream) if any(row))
        if tuple(titles[:own]) != _OWN_COLUMNS:
            raise ValueError
        names, lines = [title.removeprefix("'") for title in titles[own:]], []
        for row in rows:
            first, last, time, episodes, *counts = map(int, row)
            if not 0 <= first <= last < _MAX_STEP or min([episodes, *counts]) < 0:
                raise ValueError
            events = dict(zip(names, counts, strict=True))
            lines.append(CountsLine(first, last, time, episodes, events))
    except (ValueError, csv.Error):
        raise ValueError(
            f"it must have the columns {', '.join(_OWN_COLUMNS)} and one for each event, with "
            "commas between whole numbers from 0, and no last step before its first."
        ) from None
    return lines
