"""The sampled events and steps in one part of a recorder's run, over all its ranks and restarts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchrec_video.gallery.conditions import Condition
from torchrec_video.gallery.trend import PARTS_OF_A_RUN
from torchrec_video.stored.episodes import (
    EPISODE_STEP,
    FACTOR,
    Factor,
    Header,
    Table,
    joined,
    length_of,
    read_file,
    rows_of,
)
from torchrec_video.stored.recorder_files import step_offsets

_MANY_ENVS = 30


class Part(NamedTuple):
    """Some of a run's steps. Both tables have a column "cluster" of rows that may go together."""

    events: Table  # their column "event" numbers the `event_names`
    steps: Table
    event_names: list[str]
    factors: dict[str, Factor]
    first_place: int  # a step, with those of the earlier starts added
    last_place: int
    description: str  # such as "the newest fifth of the run"

    @property
    def clusters(self) -> int:
        return 1 + int(max(x["cluster"].max(initial=0) for x in (self.events, self.steps)))

    def column(self, table: Table, factor: str) -> np.ndarray:
        """Return a factor's values in one of the two tables."""
        return table.get(FACTOR + factor, np.full(length_of(table), np.nan, np.float32))

    def where(self, condition: Condition, factor: str) -> Part:
        """Return the rows whose factor meets the condition."""
        described = self.factors[factor]

        def meeting(table: Table) -> Table:
            values, places = np.unique(self.column(table, factor), return_inverse=True)
            holds = [condition.holds(plain_value(described, value)) for value in values]
            return rows_of(table, np.array(holds, bool)[places])

        return self._replace(events=meeting(self.events), steps=meeting(self.steps))


def plain_value(factor: Factor, value: np.floating) -> str | float | None:
    """Return a stored value as a clip's sidecar has it."""
    return None if np.isnan(value) else factor.plain(value)


def read_headers(paths: Sequence[Path], problems: list[str]) -> dict[Path, Header]:
    """Read what holds for each whole table. A damaged one adds a message to `problems`."""
    files = {path: read_file(path, problems, tables=()) for path in sorted(paths)}
    return {path: file.header for path, file in files.items() if file}


def read_part(
    headers: dict[Path, Header], on_step: Sequence[Condition], problems: list[str]
) -> Part | None:
    """Read the steps that meet these conditions, or with none the run's newest fifth."""
    if not headers:
        return None
    offsets = step_offsets([header.period for header in headers.values()])
    moved = list(zip(headers.values(), offsets, strict=True))
    start = min(header.period.first_step + offset for header, offset in moved)
    end = max(header.period.last_step + offset for header, offset in moved) + 1
    newest_from = end - math.ceil((end - start) / PARTS_OF_A_RUN)

    merged = _Merged()
    for (path, header), offset in zip(headers.items(), offsets, strict=True):
        if not on_step and header.period.last_step + offset < newest_from:
            continue
        damage: list[str] = []
        file = read_file(path, damage, tables=("events", "steps"))
        if not any(str(path) in problem for problem in problems):
            problems += damage
        if file is None:
            continue
        own = []
        for table in file.tables.events, file.tables.steps:
            if table and on_step:
                table = rows_of(table, _meets(table["step"] * header.step_scale, on_step))
            elif table:
                table = rows_of(table, table["step"] + offset >= newest_from)
            own.append(table and table | {"step": table["step"] + offset})
        merged.add(file.header, *own)

    events, steps = merged.tables()
    if not length_of(steps):
        return None
    description = "the newest fifth of the run"
    first, last = newest_from, end - 1
    if on_step:
        description = f"the steps with {' and '.join(x.text.strip() for x in on_step)}"
        if not all(header.has_clips_steps for header in headers.values()):
            description += ", as the recorder counts them and not as step= does"
        first, last = int(steps["step"].min()), int(steps["step"].max())
    return Part(events, steps, merged.event_names, merged.factors, first, last, description)


def _meets(steps: np.ndarray, conditions: Sequence[Condition]) -> np.ndarray:
    values, places = np.unique(steps, return_inverse=True)
    holds = [all(condition.holds(step) for condition in conditions) for step in values.tolist()]
    return np.array(holds, bool)[places]


class _Merged:
    """Joins the tables of several files, each of which has its own codes for events and texts."""

    def __init__(self) -> None:
        self.event_names: list[str] = []
        self.factors: dict[str, Factor] = {}
        self._events: list[Table] = []
        self._steps: list[Table] = []

    def add(self, header: Header, events: Table, steps: Table) -> None:
        for factor in header.factors:
            known = self.factors.setdefault(factor.name, factor._replace(texts=[]))
            if (known.kind == "text") != (factor.kind == "text"):  # the script was changed
                for table in events, steps:
                    table.pop(FACTOR + factor.name, None)
            elif factor.kind == "text":
                texts = list(dict.fromkeys([*known.texts, *factor.texts]))
                self.factors[factor.name] = known._replace(texts=texts)
                codes = np.array([*map(texts.index, factor.texts), np.nan], np.float32)
                for table in events, steps:
                    if (own := table.get(FACTOR + factor.name)) is not None:
                        table[FACTOR + factor.name] = codes[np.nan_to_num(own, nan=-1).astype(int)]
            elif known.kind != factor.kind:
                self.factors[factor.name] = known._replace(kind="number")
        if events:
            self.event_names = list(dict.fromkeys([*self.event_names, *header.events]))
            numbers = np.array([self.event_names.index(name) for name in header.events])
            events["event"] = numbers[events["event"]]
        for tables, table in (self._events, events), (self._steps, steps):
            if table:
                env = table["env"] + (np.int64(header.period.rank or 0) << 32)
                tables.append(table | {"env": env})

    def tables(self) -> tuple[Table, Table]:
        """Return the events and the steps, with their clusters."""
        steps = joined(self._steps)
        if not steps:
            return {}, {}
        events = joined(self._events) or rows_of(steps | {"event": steps["env"]}, np.zeros(0, int))
        both = joined([events, steps])
        # An env may fall more than others for no known reason. With few envs, an episode may.
        envs, clusters = np.unique(both["env"], return_inverse=True)
        if len(envs) < _MANY_ENVS:
            began = both["step"] - both[FACTOR + EPISODE_STEP].astype(np.int64)
            _, clusters = np.unique(began * len(envs) + clusters, return_inverse=True)
        events["cluster"], steps["cluster"] = np.split(clusters, [length_of(events)])
        return events, steps
