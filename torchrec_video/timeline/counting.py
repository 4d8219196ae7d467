"""Taking a timeline's rows into the counts, and into the table of episodes if there is one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from torchrec_video.steps.step import Ends
from torchrec_video.stored.record import TERMINATED
from torchrec_video.timeline.blocks.stretch import Quiet, Steps, Stretch
from torchrec_video.timeline.counts import Counts, Tally
from torchrec_video.timeline.events import Cause
from torchrec_video.timeline.restarts import Mask
from torchrec_video.timeline.row import Row, outcomes
from torchrec_video.timeline.table_rows import FactorsOfClip, TableRowsMaker

_TERMINATED = Cause(0, "terminated")
_NUMBERS = itertools.count()  # of timelines, whose rows all begin at 0


def terminations_on(row: Row) -> dict[Cause, Mask]:
    """Return the envs that terminate on a counted row, as the cause of a recorder's one event."""
    if row.kind != "step" or row.outcome is None:
        return {}
    envs = row.outcome & TERMINATED != 0
    if row.moved is not None:
        envs &= row.moved
    return {_TERMINATED: envs} if envs.any() else {}


def with_terminations(quiet: Quiet, steps: Steps) -> Quiet:
    """Add the terminations to those of a block's steps that are skipped."""
    outcome = outcomes(*map(steps.columns.get, Ends._fields))
    if outcome is None:
        return quiet
    envs = ((outcome & TERMINATED != 0) & steps.moved)[: quiet.steps]
    if not (count := int(np.count_nonzero(envs))):
        return quiet
    tally = quiet.tally._replace(events={_TERMINATED: count})
    return quiet._replace(tally=tally, risen={_TERMINATED: envs})


class Counting:
    """Counts rows and stretches in order. After an interrupt, it may get one again."""

    def __init__(self, counts: Counts, table_rows: TableRowsMaker | None) -> None:
        self._counts = counts
        self._table_rows = table_rows
        self._number = next(_NUMBERS)

    def take_row(self, row: Row, risen: Mapping[Cause, Mask], missed: int) -> None:
        """Count a row, with the envs for which each cause turns true and the clips they missed."""
        is_step = row.kind == "step"
        events = {cause: int(np.count_nonzero(envs)) for cause, envs in risen.items()}
        tally = Tally(events, missed, row.episodes_ended)
        if self._table_rows:
            tally = tally._replace(sums=self._table_rows.take_row(row, risen))
        if not row.is_paused and (is_step or row.episodes_ended):
            self._counts.add((self._number, row.index), row.step, int(is_step), tally)

    def take_stretch(self, stretch: Stretch) -> None:
        first, tally = stretch.rows[0], stretch.quiet.tally
        if self._table_rows:
            tally = tally._replace(sums=self._table_rows.take_stretch(stretch))
        self._counts.add((self._number, first.index), first.step, stretch.count, tally)

    def renumber(self, change: np.ndarray) -> None:
        """Note that a checkpoint has moved each env's episode number by so much."""
        if self._table_rows:
            self._table_rows.renumber(change)

    def factors_of(self, row: Row, env: int) -> FactorsOfClip:
        """Return an env's factors on a step that is about to be counted."""
        return self._table_rows.factors_of(row, env) if self._table_rows else {}
