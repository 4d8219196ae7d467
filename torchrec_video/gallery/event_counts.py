"""`list`: how often each event has happened, and whether it is getting rarer."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchrec_video.counts import CountsLine, read_counts
from torchrec_video.gallery.table import printable

_PART_OF_A_RUN = 5  # its first and its last fifth are compared


def counts_tables(files: Mapping[str, Sequence[Path]], problems: list[str]) -> list[str]:
    """One for each recorder's name, whose files are those of its ranks and restarts."""
    tables = []
    for name, own in sorted(files.items()):
        lines: list[CountsLine] = []
        for file in own:
            try:
                lines += read_counts(file)
            except (OSError, ValueError) as error:
                problems.append(f"Skipped the counts {file}: {error}")
        if lines:
            tables.append(_table(name, sorted(lines, key=lambda x: (x.time, x.first_step))))
    return tables


def _table(name: str, lines: list[CountsLine]) -> str:
    events, episodes = _added(lines)
    title = printable(f"{name}: {episodes:,} episode{'s' * (episodes != 1)} ended")
    if not events:
        return f"{title}, with no event"
    parts = {"per 100 episodes": lines} if episodes else {}
    first, last = _first_part(lines), _first_part(lines[::-1])
    if episodes and {x.first_step for x in first} != {x.first_step for x in last}:
        parts |= {"first fifth": first, "last fifth": last}
    rows = [["event", "count", *parts]]
    for event, count in events.most_common():
        rows.append([printable(event), f"{count:,}", *(_rate(event, x) for x in parts.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    texts = (
        "  ".join(["", event.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for event, *numbers in rows
    )
    return "\n".join([title, *texts])


def _added(lines: Sequence[CountsLine]) -> tuple[Counter[str], int]:
    events: Counter[str] = Counter()
    for line in lines:
        events.update(line.events)
    return +events, sum(line.episodes for line in lines)


def _first_part(lines: list[CountsLine]) -> list[CountsLine]:
    """By their steps, in whole lines."""
    steps = list(itertools.accumulate(x.last_step - x.first_step + 1 for x in lines))
    return lines[: 1 + sum(so_far * _PART_OF_A_RUN < steps[-1] for so_far in steps)]


def _rate(event: str, lines: Sequence[CountsLine]) -> str:
    events, episodes = _added(lines)
    return f"{100 * events[event] / episodes:,.1f}" if episodes else "-"
