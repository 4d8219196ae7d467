"""How often each event has happened, and whether it is getting rarer: for `list` and the page."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.gallery.table import printable
from torchrec_video.stored.counts import CountsLine, read_counts

_PART_OF_A_RUN = 5  # its first and its last fifth are compared
_SAMPLED_CLIPS = 30
_LATE_CLIP_SECONDS = 4  # a clip is made a little after its event, and a line's time is rounded down


def counts_tables(files: Mapping[str, Sequence[Path]], problems: list[str]) -> list[str]:
    """One for each recorder's name, whose files are those of its ranks and restarts."""
    tables = []
    for name, own in sorted(files.items()):
        if lines := [line for one in _read(own, problems) for line in one]:
            tables.append(_table(name, sorted(lines, key=lambda x: (x.time, x.first_step))))
    return tables


def page_counts(catalog: Catalog) -> dict[str, dict[str, Any]]:
    """Each recorder's counts as the page reads them. An exported one has them in `setup.counts`."""
    return PageCounts(catalog).read([])


class _Known(NamedTuple):
    stamp: object  # it changes with the recorder's files, and with its first clips
    columns: dict[str, Any] | None
    skipped: list[str]


class PageCounts:
    """Reads a recorder's files again only when one of them has changed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._known: dict[str, _Known] = {}

    def read(self, problems: list[str]) -> dict[str, dict[str, Any]]:
        """Those of the catalog's last scan, by their recorder."""
        known, counts = {}, {}
        clips: dict[str | None, list[Entry]] = {}
        for entry in self._catalog.entries.values():
            clips.setdefault(entry.recorder, []).append(entry)
        for name, files in sorted(self._catalog.counts_files.items()):
            own = clips.get(name, [])
            stamp = {file: _stamp(file) for file in files}, min(len(own), _SAMPLED_CLIPS)
            old_stamp, columns, skipped = self._known.get(name, (None, None, []))
            if stamp != old_stamp:
                skipped = []
                columns = _columns(_read(sorted(files), skipped), own)
            known[name] = _Known(stamp, columns, skipped)
            problems += skipped
            if columns:
                # Only a clip knows which of the folders its tag's slashes made.
                counts[name] = columns | {"run": own[0].run if own else name.rpartition("/")[0]}
        self._known = known
        return counts


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _read(files: Sequence[Path], problems: list[str]) -> list[list[CountsLine]]:
    """The lines of each file that has some."""
    found = []
    for file in files:
        try:
            found.append(read_counts(file))
        except (OSError, ValueError) as error:
            problems.append(f"Skipped the counts {file}: {error}")
    return [lines for lines in found if lines]


def _columns(files: list[list[CountsLine]], clips: list[Entry]) -> dict[str, Any] | None:
    """A value for each stretch of steps, in which the ranks and restarts add up."""
    if not files:
        return None
    by_step: dict[int, list[CountsLine]] = {}
    for line in itertools.chain(*files):
        by_step.setdefault(line.first_step, []).append(line)
    firsts = sorted(by_step)
    sums = [_added(by_step[first]) for first in firsts]
    names = sorted({name for events, _ in sums for name in events})
    return {
        "firstSteps": firsts,
        "lastSteps": [max(line.last_step for line in by_step[first]) for first in firsts],
        "episodes": [episodes for _, episodes in sums],
        "events": {name: [events[name] for events, _ in sums] for name in names},
        "clock": None if _have_the_same_steps(files, clips) else _clock(files),
    }


def _have_the_same_steps(files: list[list[CountsLine]], clips: list[Entry]) -> bool:
    """Whether most clips were made in the stretch that their step names, as without `step=`."""
    newest = max(lines[-1].time for lines in files)
    counted = [x.sidecar for x in clips if x.sidecar.created_ns // 10**9 <= newest]
    sample = counted[:: 1 + len(counted) // _SAMPLED_CLIPS]
    fitting = sum(
        any(_was_at(lines, x.clip.step, x.created_ns / 1e9) for lines in files) for x in sample
    )
    return 2 * fitting >= len(sample)


def _was_at(lines: list[CountsLine], step: int, time: float) -> bool:
    began = 0
    for line in lines:
        is_in_time = began <= time <= line.time + _LATE_CLIP_SECONDS
        if is_in_time and line.first_step <= step <= line.last_step:
            return True
        began = line.time
    return False


def _clock(files: list[list[CountsLine]]) -> list[tuple[int, int, int]]:
    """When each stretch ended, with its first and last step. One rank speaks for the others."""
    chosen: list[list[CountsLine]] = []
    for lines in sorted(files, key=len, reverse=True):
        if all(lines[-1].time < x[0].time or lines[0].time > x[-1].time for x in chosen):
            chosen.append(lines)
    return sorted((x.time, x.first_step, x.last_step) for x in itertools.chain(*chosen))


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
