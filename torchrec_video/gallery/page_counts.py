"""Each recorder's trend, success rate and factors, as the page reads them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from torchrec_video.gallery.catalog import Catalog, Entry, run_of
from torchrec_video.gallery.page_factors import Json, page_factors
from torchrec_video.gallery.part_of_run import read_headers, read_part
from torchrec_video.gallery.rates import rates_of
from torchrec_video.gallery.trend import CountsFile, Total, Trend, read_trend, total_of
from torchrec_video.stored.counts import CountsLine
from torchrec_video.stored.episodes import Header

T = TypeVar("T")
_SAMPLED_CLIPS = 30
_LATE_CLIP_SECONDS = 4  # a clip is made a little after its event, and a line's time is rounded down


class Figures(NamedTuple):
    """All that the page gets beside the clips."""

    counts: dict[str, Json]  # by their recorder
    rates: list[Json]  # of success


class _Table(NamedTuple):
    """What comes of a recorder's tables of episodes."""

    headers: dict[Path, Header]
    factors: Json | None


class _Cache(Generic[T]):
    """Keeps what was made of each recorder's files, for as long as those stay the same."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, T, list[str]]] = {}

    def get(
        self, name: str, stamp: object, make: Callable[[list[str]], T], problems: list[str]
    ) -> T:
        """Return what `make` gives, which adds its problems to the list that it gets."""
        if name not in self._known or self._known[name][0] != stamp:
            own: list[str] = []
            self._known[name] = stamp, make(own), own
        _, made, own = self._known[name]
        problems += own
        return made


class PageCounts:
    """Reads a recorder's files again only when one of them has changed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: _Cache[_Table] = _Cache()
        self._trends: _Cache[Json | None] = _Cache()

    def read(self, problems: list[str]) -> Figures:
        """Return the figures as of the catalog's last scan."""
        catalog = self._catalog
        clips: dict[str | None, list[Entry]] = {}
        for entry in catalog.entries.values():
            clips.setdefault(entry.recorder, []).append(entry)
        counts, headers = {}, {}
        for name in sorted({*catalog.counts_files, *catalog.episodes_files}):
            headers[name], own = self._of_recorder(name, clips.get(name, []), problems)
            if own:
                counts[name] = own
        rates = rates_of(list(catalog.entries.values()), headers)
        return Figures(counts, [{"run": x.run, "tag": x.tag, **x.rate._asdict()} for x in rates])

    def _of_recorder(
        self, name: str, clips: list[Entry], problems: list[str]
    ) -> tuple[dict[Path, Header], Json | None]:
        tables = self._catalog.episodes_files.get(name, [])
        counts = self._catalog.counts_files.get(name, [])

        def read_table(own: list[str]) -> _Table:
            headers = read_headers(tables, own)
            part = read_part(headers, (), own)
            return _Table(headers, part and page_factors(part))

        headers, factors = self._tables.get(name, _stamps(tables), read_table, problems)
        header = next(iter(headers.values()), None)
        scale = header.step_scale if header else 1

        def read_columns(own: list[str]) -> Json | None:
            trend = read_trend(counts, own)
            return _columns(trend, clips, scale) if trend else None

        stamp = _stamps(counts), min(len(clips), _SAMPLED_CLIPS), scale
        columns = self._trends.get(name, stamp, read_columns, problems)
        # Only a clip or a table knows which of the folders its tag's slashes made.
        run = clips[0].run if clips else run_of(name, header.tag if header else "")
        return headers, columns and columns | {"run": run, "factors": factors}


def _stamps(files: Sequence[Path]) -> dict[Path, tuple[int, ...]]:
    stamps: dict[Path, tuple[int, ...]] = {}
    for file in files:
        try:
            status = file.stat()
            stamps[file] = status.st_mtime_ns, status.st_size, status.st_ino
        except OSError:
            stamps[file] = ()
    return stamps


def _columns(trend: Trend, clips: list[Entry], step_scale: int) -> Json:
    """Return a value for each stretch of places, in which the ranks add up."""
    stretches = [list(own) for _, own in itertools.groupby(trend.lines, lambda x: x.first_step)]
    totals = list(map(total_of, stretches))
    names = sorted({name for total in totals for name in total.events})
    earlier_clips = [x for x in clips if x.sidecar.counted is None]
    has_restarts = any(file.offset for file in trend.files)
    needs_clock = earlier_clips and (has_restarts or not _have_the_same_steps(trend, earlier_clips))
    return {
        "firstSteps": [lines[0].first_step for lines in stretches],
        "lastSteps": [max(line.last_step for line in lines) for lines in stretches],
        "episodes": [total.episodes for total in totals],
        "exposure": list(map(trend.exposure, totals)),
        "hasEnvSteps": trend.has_sums,
        "events": {name: [total.events[name] for total in totals] for name in names},
        "offsets": {file.id: file.offset for file in trend.files},
        "starts": _starts(trend.files),
        "clock": _clock(trend.files) if needs_clock else None,
        "meanReturns": _mean_returns(trend, clips, step_scale),
    }


def _starts(files: Sequence[CountsFile]) -> list[Json]:
    """Return the first place and the offset of each start of the job, whose ranks overlap."""
    starts: list[Json] = []
    end = -1
    for file in sorted(files, key=_first_place):
        if _first_place(file) > end:
            starts.append({"first": _first_place(file), "offset": file.offset})
        end = max(end, file.offset + max(line.last_step for line in file.lines))
    return starts


def _first_place(file: CountsFile) -> int:
    return file.offset + min(line.first_step for line in file.lines)


def _mean_returns(trend: Trend, clips: list[Entry], step_scale: int) -> list[list[list[float]]]:
    """Return a curve for each start of the job, whose points are a step, a mean and a count.

    The steps count as the clips' do. With a function as `step=`, only the clips tell how.
    """
    known = sorted(
        {(x.sidecar.counted.step, x.sidecar.clip.step) for x in clips if x.sidecar.counted}
    )
    is_scaled = all(own * step_scale == step for own, step in known)
    curves = []
    for offset in sorted({file.offset for file in trend.files}):
        lines = [line for file in trend.files if file.offset == offset for line in file.lines]
        lines.sort(key=lambda line: line.first_step)
        curve = []
        for _, own in itertools.groupby(lines, lambda line: line.first_step):
            stretch = list(own)
            middle = (stretch[0].first_step + stretch[0].last_step) / 2
            if is_scaled:
                curve += _point(middle * step_scale, total_of(stretch))
            elif known[0][0] <= middle <= known[-1][0]:
                own_steps, clips_steps = np.array(known, float).T
                curve += _point(float(np.interp(middle, own_steps, clips_steps)), total_of(stretch))
        if curve:
            curves.append(curve)
    return curves


def _point(step: float, total: Total) -> list[list[float]]:
    mean = total.mean_return
    if mean is None or total.sums is None or not np.isfinite(mean):
        return []
    return [[round(step), float(f"{mean:.5g}"), total.sums.returns]]


def _have_the_same_steps(trend: Trend, clips: list[Entry]) -> bool:
    """Say whether most clips were made in the stretch that their step names, as without `step=`."""
    newest = max(line.time for line in trend.lines)
    counted = [x.sidecar for x in clips if x.sidecar.created_ns // 10**9 <= newest]
    sample = counted[:: 1 + len(counted) // _SAMPLED_CLIPS]
    fitting = sum(
        any(_was_at(file.lines, x.clip.step, x.created_ns / 1e9) for file in trend.files)
        for x in sample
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


def _clock(files: Sequence[CountsFile]) -> list[tuple[int, int, int]]:
    """Return when each stretch ended, with its first and last place. One rank speaks for all."""
    chosen: dict[int, CountsFile] = {}
    for file in sorted(files, key=lambda file: len(file.lines), reverse=True):
        chosen.setdefault(file.offset + file.lines[0].first_step, file)
    return sorted(
        (line.time, line.first_step + file.offset, line.last_step + file.offset)
        for file in chosen.values()
        for line in file.lines
    )
