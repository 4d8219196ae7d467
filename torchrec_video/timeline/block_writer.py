"""Writing raw steps into the open block and the history, in one fused copy."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.threads.host_copy import Column, Copies
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.block import Block, Layout, Plan, layout_of
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.step import OfReset, RawStep, Restarts
from torchrec_video.timeline.watcher import Watcher

_MAX_PLANS = 8  # an entry that comes only on some steps makes two
Entries = dict[Any, Tensor]


class BlockWriter:
    """It opens and ends no clip. That is left to those who read the block."""

    def __init__(
        self,
        settings: Settings,
        rows: Rows,
        composer: Composer,
        watcher: Watcher | None,
        sends_entries: bool,
        problems: Problems,
    ) -> None:
        """With `sends_entries`, the host needs them for a triggered clip that may open later."""
        self._settings, self._rows, self._problems = settings, rows, problems
        self._inputs, self._streams = composer.inputs, composer.streams
        self._watcher, self._sends_entries = watcher, sends_entries
        self._plans: dict[Layout, Plan] = {}

    def write(self, step: RawStep, number: int) -> Row:
        """Returns the step's row."""
        inputs, watcher = self._inputs, self._watcher
        row = self._rows.new("step", number)
        row.is_watched, row.hides = watcher is not None, step.hides
        columns = step.columns()
        entries = inputs.entries(row, step.values, step.reward is not None)
        inputs.add_flags(row, step.values, columns)
        if self._settings.info:
            row.info = StepInfo(self._settings.info, step.values)
            if watcher:
                row.info.hold(inputs.late)
        if watcher and inputs.has_captions:
            row.captions = inputs.captions()
        new_rows, own_entries, copies = [row], {}, Copies()
        if step.restarts.within_step:
            new_rows.append(Row("automatic reset", row.index + 1, row.serial, number + 1))
            own_entries = self._read_reset(step, *new_rows)
        if watcher:
            try:
                watcher.store_raw(new_rows, step.pictures, entries, own_entries, copies)
            except Exception as error:  # the step still counts, and the history has a gap
                self._problems.add(error)
                row.is_watched = False
        if self._sends_entries:
            columns |= entries | {OfReset(entry): x for entry, x in own_entries.items()}
        block, at = self._place_of(columns, step.restarts)
        block.plan.write(at, columns, copies)
        copies.run()
        self._rows.append_to_block(block, new_rows)
        if self._is_due(block, row, at):
            self._rows.close_block()
        return row

    def _read_reset(self, step: RawStep, row: Row, reset: Row) -> Entries:
        """Returns those of its entries that the step does not have already."""
        inputs, entries = self._inputs, {}
        if step.next_values is not None and inputs.reads_resets:
            entries = inputs.entries(reset, step.next_values, has_reward=False)
        if row.captions:
            reset.captions = inputs.captions(only_entries=True)
        if not entries or step.next_values_differ:
            return entries
        return {entry: x for entry, x in entries.items() if row.entries.get(entry, True)}

    def _place_of(self, columns: dict[Hashable, Column], restarts: Restarts) -> tuple[Block, int]:
        """The block that takes these columns, and its step. The late columns join them."""
        late = self._inputs.late.take(columns)
        block, layout = self._rows.open_block, layout_of(columns)
        if block is None or block.plan.layout != layout or block.restarts != restarts:
            block = Block(self._plans.get(layout) or self._new_plan(columns), restarts)
            self._rows.start_block(block)
        at = block.steps
        if late:
            late.get = lambda name: self._closed(block).get()[name][at]
        return block, at

    def _new_plan(self, columns: dict[Hashable, Column]) -> Plan:
        if len(self._plans) == _MAX_PLANS:
            del self._plans[next(iter(self._plans))]
        plan = Plan(columns)
        for kind in plan.buffers:
            self._streams.add(kind.device)
        self._plans[plan.layout] = plan
        return plan

    def _closed(self, block: Block) -> Block:
        if block is self._rows.open_block:
            self._rows.close_block()
        return block

    def _is_due(self, block: Block, row: Row, at: int) -> bool:
        """Whether the block must be read before the next step."""
        plan, watcher = block.plan, self._watcher
        if at + 1 == plan.steps:
            return True
        if watcher is None or watcher.history is None:
            return False
        if not row.is_watched:
            return True
        if not plan.is_on_host:
            return at >= watcher.history.ring.spare
        for index in watcher.with_room(row.step):
            if index in plan.arrays and np.count_nonzero(plan.arrays[index][at]):
                return True
        return False
