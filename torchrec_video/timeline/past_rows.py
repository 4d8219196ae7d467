"""The rows that the host has read, as far back as a clip from the history can reach."""

from __future__ import annotations

import collections
import itertools

import numpy as np

from torchrec_video.timeline.blocks.stretch import Stretch
from torchrec_video.timeline.row import Row

_ROWS_BETWEEN_TOTALS = 16
_BETWEEN_STEPS = "end", "masked reset", "reset"


class PastRows:
    """Keeps the newest rows, and finds those that are a clip's frames.

    The oldest row has the totals before it, from which those of the others can be counted.
    """

    def __init__(self, longest_before: int, linger_steps: int) -> None:
        self.rows: collections.deque[Row] = collections.deque()
        self._longest_before = longest_before
        self._reach = longest_before + linger_steps + 1  # in serial numbers
        self.overwritten = -2  # the ring may have lost the pictures up to this serial number
        self._unbroken_from = 0  # the index of the oldest row with no gap after it
        self._with_totals: collections.deque[Row] = collections.deque()
        self._packed: collections.deque[Stretch] = collections.deque()  # unpacked as a clip opens

    def add(self, row: Row) -> None:
        """Append a row. Only every so many keep the totals before them."""
        if self.rows and self.rows[-1].index >= row.index:  # a second try after an interrupt
            return
        if row.follows_gap:
            self._unbroken_from = row.index
        if self._with_totals and row.index < self._with_totals[-1].index + _ROWS_BETWEEN_TOTALS:
            row.before = None
        else:
            self._keep_totals(row)
        self.rows.append(row)

    def add_stretch(self, stretch: Stretch) -> None:
        """Append a stretch's rows, which stay packed until a clip needs them."""
        first = stretch.rows[0]
        if not self.rows or self.rows[-1].index < first.index:
            first.before = stretch.steps.before
            self._keep_totals(first)
            self._packed.append(stretch)
            self.rows += stretch.rows

    def clear(self) -> None:
        self._packed.clear()
        self._with_totals.clear()
        self.rows.clear()

    def frames(self, env: int | None, count: int) -> list[Row]:
        """Return up to `count` of the newest frames, oldest first.

        They are those of this env's episode, or with `None` those of a grid.
        """
        while self._packed:
            self._packed[-1].unpack_rows()
            del self._packed[-1]
        if not self.rows:
            return []
        oldest = self.rows[-1].serial - self._longest_before
        oldest = max(oldest, self.overwritten + 2)  # a frame may repeat the picture before it
        found: list[Row] = []
        for row in reversed(self.rows):
            if len(found) == count or row.serial < oldest or row.index < self._unbroken_from:
                break
            if env is None:
                is_before_step = bool(found) and found[-1].kind == "step"
                is_frame = row.kind == "step" or (row.kind == "reset" and is_before_step)
                if is_frame and row.has_slot_pictures:
                    found.append(row)
            elif row.restarted is not None and row.restarted[env]:
                if _has_picture(row, env):
                    found.append(row)
                break
            elif row.kind == "step" and (row.moved is None or row.moved[env]):
                can_repeat_picture = not row.follows_gap
                if can_repeat_picture or _has_picture(row, env):
                    found.append(row)
        return found[::-1]

    def rows_from(self, index: int) -> list[Row]:
        """Return the rows from this index on, oldest first."""
        newest_first = itertools.takewhile(lambda row: row.index >= index, reversed(self.rows))
        return list(newest_first)[::-1]

    def showing(self, row: Row, env: int) -> Row:
        """Return the row that has this frame's picture: an earlier one, if the env withheld it."""
        if row.withheld is None or not row.withheld[env]:
            return row
        for earlier in reversed(self.rows):
            if earlier.index < self._unbroken_from or earlier.serial < row.serial - 1:
                break
            if earlier.index < row.index and _has_picture(earlier, env):
                return earlier
        return row

    def _keep_totals(self, new: Row) -> None:
        """Note that the `new` row keeps its totals, and drop the rows that are out of reach."""
        rows, with_totals = self.rows, self._with_totals
        while len(with_totals) > 1 and with_totals[1].serial < new.serial - self._reach:
            with_totals.popleft()
        oldest = with_totals[0].index if with_totals else new.index
        while self._packed and self._packed[0].rows[-1].index < oldest:
            self._packed.popleft()
        while rows and rows[0].index < oldest:
            rows.popleft()
        if rows and rows[-1].kind in _BETWEEN_STEPS:
            self._drop_repeated_resets()
        self._with_totals.append(new)

    def _drop_repeated_resets(self) -> None:
        """Shorten a long run of resets: since the last step, only ends and newest resets matter."""
        newest = reversed(self.rows)
        run = list(itertools.takewhile(lambda row: row.kind in _BETWEEN_STEPS, newest))[:-1]
        if len(run) < _ROWS_BETWEEN_TOTALS:
            return
        needless: set[Row] = set()
        reset_later = np.False_  # the envs that a newer row restarts
        has_full_reset = False
        for row in run:
            if row.kind == "end":
                is_needed = row.outcome is not None
            elif row.kind == "reset":
                is_needed = not has_full_reset
                has_full_reset = True
            else:
                is_needed = row.restarted is not None and bool((row.restarted & ~reset_later).any())
            if row.restarted is not None:
                reset_later = reset_later | row.restarted
            if not is_needed:
                needless.add(row)
        with_totals = collections.deque(row for row in self._with_totals if row not in needless)
        rows = collections.deque(row for row in self.rows if row not in needless)
        self._with_totals, self.rows = with_totals, rows  # an interrupt leaves both or neither


def _has_picture(row: Row, env: int) -> bool:
    """Say whether the row itself shows this env."""
    if row.kind == "step":
        return row.has_slot_pictures and (row.withheld is None or not row.withheld[env])
    has_own_pictures = row.own is not None and 0 in row.own.columns  # 0 is the first camera
    has_any = row.has_slot_pictures or has_own_pictures
    return has_any and row.restarted is not None and bool(row.restarted[env])
