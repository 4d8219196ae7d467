"""Writing raw steps into the open block and the history, in one fused copy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from torch import Tensor

from torchrec_video.threads.host_copy import Column, Copies
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.block import Block, Buffers, Layout, layout_of
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.plan import Arrays, Copy, Plan, add_step
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.step import OfReset, RawStep, Restarts, Rollout, Values
from torchrec_video.timeline.watcher import Watcher

_MAX_LAYOUTS = 8  # an entry that comes only on some steps makes two
_STEPS_BETWEEN_PLANS = 32  # making one costs several steps, and the next may not fit it
Columns = dict[Hashable, Column]


class Written(NamedTuple):
    """What a step without a plan has copied, by the names in the block and in the ring."""

    rows: list[Row]
    buffers: Buffers
    to_block: Columns
    to_ring: dict[Any, Tensor]
    pictures: list[Tensor]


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
        """With `sends_entries`, a triggered clip may open later, and begin with their values."""
        self.plan: Plan | None = None
        self._settings, self._rows, self._problems = settings, rows, problems
        self._inputs, self._streams = composer.inputs, composer.streams
        self._watcher, self._sends_entries = watcher, sends_entries
        self._buffers: dict[Layout, Buffers] = {}
        self._next_plan_at = 0  # a serial number
        self._asked: Columns = {}  # flags of the next step, of which one has failed

    def write(self, step: RawStep, number: int) -> Row:
        """Returns the step's row."""
        if (plan := self.plan) is not None:
            arrays = Arrays(step, self._inputs.is_named)
            if arrays.form == plan.form and (flags := self._ask(plan, step.values)) is not None:
                return self._write_by_plan(plan, step, arrays.values, flags, number)
        self.plan = None
        row, written = self._search_and_write(step, number)
        if written and row.serial >= self._next_plan_at:
            self._next_plan_at = row.serial + _STEPS_BETWEEN_PLANS
            self.plan = self._plan_for(step, written)
        return row

    def write_rollout(
        self, rollout: Rollout, steps: range, number: int, can_skip: Callable[[int], bool]
    ) -> list[Row]:
        """Write `steps` by the plan, up to one that must be read. Returns the steps' rows."""
        plan, watcher, inputs = self.plan, self._watcher, self._inputs
        if plan is None or self._settings.info or (watcher and not plan.has_pictures):
            return []
        arrays = Arrays(rollout.whole, inputs.is_named, has_time=True)
        if arrays.form != plan.form:
            return []
        if watcher:  # these steps would overwrite what an event in the unread rows needs
            self._rows.read_closed()
        block = self._block_for(plan.buffers, rollout.whole.restarts)
        first, ahead, copies = block.steps, Copies(), Copies()
        steps = steps[: plan.buffers.steps - first]
        if watcher and watcher.history:
            steps = steps[: watcher.history.ring.slots - 1]
        for copy in plan.to_block:
            copy.add_steps(arrays.values, steps, first, ahead)
        ahead.run()
        rows, count, is_due = [self._rows.newest], 0, False
        while count < len(steps) and not is_due and can_skip(number + count):
            values = rollout.values_of(steps[count])
            if (flags := self._ask(plan, values)) is None:
                break
            new = plan.rows_after(rows[-1], number + count)
            self._describe(new, values)
            plan.buffers.write(first + count, flags, copies)
            is_due = self._is_due(block, new[0], first + count)
            rows += new
            count += 1
        if not count:
            return []
        if watcher:
            # Only now, as the steps after an event would overwrite the first frames of its clip.
            watcher.free_slots(count)
            for copy in plan.to_ring:
                copy.add_steps(arrays.values, steps[:count], rows[1].serial, copies)
        copies.run()
        step_rows = rows[1 :: block.rows_a_step]
        for row in step_rows if watcher else ():
            watcher.note_stored(row)  # type: ignore[union-attr]
        self._rows.append_to_block(block, rows[1:])
        if is_due:
            self._rows.close_block()
        return step_rows

    def _ask(self, plan: Plan, values: Values) -> Columns | None:
        """`None` if one has failed. No function is called twice for a step."""
        if self._asked:
            return None
        flags, has_failed = {}, False
        for name in plan.asked:
            flags[name] = column = self._inputs.flag(name, values)
            has_failed |= column is None
        if has_failed:
            self._asked = flags
        return None if has_failed else flags

    def _write_by_plan(
        self, plan: Plan, step: RawStep, arrays: list[Column], flags: Columns, number: int
    ) -> Row:
        rows, copies = plan.rows_after(self._rows.newest, number), Copies()
        self._describe(rows, step.values)
        if watcher := self._watcher:
            watcher.free_slots(1)
            if not plan.has_pictures:
                self._store(rows[0], watcher.store_raw_pictures, rows, step.pictures, copies)
        block = self._block_for(plan.buffers, step.restarts)
        at = block.steps
        add_step(plan.to_block, arrays, at, copies)
        add_step(plan.to_ring, arrays, rows[0].serial, copies)
        plan.buffers.write(at, flags, copies)
        self._finish(block, at, rows, copies)
        return rows[0]

    def _search_and_write(self, step: RawStep, number: int) -> tuple[Row, Written | None]:
        """It returns no `Written` if the next step could not be written in the same way."""
        inputs, watcher, copies = self._inputs, self._watcher, Copies()
        row = self._rows.new("step", number)
        row.is_watched, row.hides = watcher is not None, step.hides
        entries = inputs.entries(row, step.values, step.reward is not None)
        columns, asked, self._asked = step.columns(), self._asked, {}
        for name in inputs.flag_sources:
            flags = asked[name] if name in asked else inputs.flag(name, step.values)
            if flags is not None:
                columns[name] = flags
        rows, own_entries = [row], {}
        self._describe(rows, step.values)
        if step.restarts.within_step:
            rows.append(Row("automatic reset", row.index + 1, row.serial, number + 1))
            own_entries = self._read_reset(step, *rows)
        pictures = []
        if watcher:
            watcher.free_slots(1)
            self._store(row, watcher.store_raw_entries, rows, entries, own_entries, copies)
        if watcher and row.is_watched:
            pictures = self._store(row, watcher.store_raw_pictures, rows, step.pictures, copies)
        if self._sends_entries:
            columns |= entries | {OfReset(entry): x for entry, x in own_entries.items()}
        late = inputs.late.take(columns)
        block = self._block_for(self._buffers_for(columns), step.restarts)
        at = block.steps
        if late:
            late.get = lambda name: self._closed(block).get()[name][at]
        block.buffers.write(at, columns, copies)
        self._finish(block, at, rows, copies)
        if late or (watcher and not pictures) or not inputs.flag_sources.keys() <= columns.keys():
            return row, None
        to_ring = {name: entries[entry] for entry, name in row.names.items()}
        if watcher:
            to_ring |= {rows[-1].names[entry]: x for entry, x in own_entries.items()}
        return row, Written(rows, block.buffers, columns, to_ring, pictures)

    def _plan_for(self, step: RawStep, written: Written) -> Plan | None:
        """If every entry that was copied is a view of the step's own arrays."""
        inputs, history = self._inputs, self._watcher and self._watcher.history
        arrays = Arrays(step, inputs.is_named)
        if arrays.form is None or not inputs.reads_only_arrays:
            return None
        plan = Plan(arrays.form, written.rows, written.buffers)
        for name, column in written.to_block.items():
            source = inputs.flag_sources.get(name)
            view = arrays.own_view(name) if name in arrays.own else arrays.find(column)
            if view is not None and not callable(source):
                plan.to_block.append(Copy(view, written.buffers.columns[name]))
            elif source is not None:
                plan.asked.append(name)
            else:
                return None
        if history:
            to_ring = {name: arrays.find(column) for name, column in written.to_ring.items()}
            if step.shown is not None and history.takes_as_they_are(written.pictures):
                views = list(map(arrays.find, written.pictures))
                plan.has_pictures = None not in views
                to_ring.update(enumerate(views if plan.has_pictures else ()))
            for name, view in to_ring.items():
                if view is None:
                    return None
                plan.to_ring.append(Copy(view, history.ring.as_written[name]))
        return plan

    def _describe(self, rows: list[Row], values: Values) -> None:
        """Give the rows their `info` and captions."""
        inputs = self._inputs
        if self._settings.info:
            rows[0].info = info = StepInfo(self._settings.info, values)
            if self._watcher:
                info.hold(None if self.plan else inputs.late)
        if inputs.has_captions and self._watcher:
            rows[0].captions = inputs.captions()

    def _read_reset(self, step: RawStep, row: Row, reset: Row) -> dict[Any, Tensor]:
        """Returns those of its entries that the step does not have already."""
        inputs, entries = self._inputs, {}
        if step.next_values is not None and inputs.reads_resets:
            entries = inputs.entries(reset, step.next_values, has_reward=False)
        if row.captions:
            reset.captions = inputs.captions(only_entries=True)
        if step.next_values_differ:
            return entries
        return {entry: x for entry, x in entries.items() if row.entries.get(entry, True)}

    def _store(self, row: Row, store: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return store(*arguments)
        except Exception as error:  # the step still counts, and the history has a gap
            self._problems.add(error)
            row.is_watched = False
            return None

    def _buffers_for(self, columns: Columns) -> Buffers:
        if (layout := layout_of(columns)) not in self._buffers:
            if len(self._buffers) == _MAX_LAYOUTS:
                del self._buffers[next(iter(self._buffers))]
            self._buffers[layout] = Buffers(columns)
        return self._buffers[layout]

    def _block_for(self, buffers: Buffers, restarts: Restarts) -> Block:
        block = self._rows.open_block
        if block is None or block.buffers is not buffers or block.restarts != restarts:
            for kind in buffers.by_kind:
                self._streams.add(kind.device)
            self._rows.start_block(block := Block(buffers, restarts))
        return block

    def _finish(self, block: Block, at: int, rows: list[Row], copies: Copies) -> None:
        copies.run()
        if self._watcher and rows[0].is_watched:
            self._watcher.note_stored(rows[0])
        self._rows.append_to_block(block, rows)
        if self._is_due(block, rows[0], at):
            self._rows.close_block()

    def _closed(self, block: Block) -> Block:
        if block is self._rows.open_block:
            self._rows.close_block()
        return block

    def _is_due(self, block: Block, row: Row, at: int) -> bool:
        """Whether the block must be read before the next step."""
        buffers, watcher = block.buffers, self._watcher
        if at + 1 == buffers.steps:
            return True
        if watcher is None or watcher.history is None:
            return False
        if not row.is_watched:
            return True
        if buffers.is_on_host:
            return watcher.may_fire(buffers.arrays, at, row.step)
        return at >= watcher.history.ring.spare
