"""Making a plan from a step, and writing the next steps by it, one at a time or many."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from torchrec_video.steps.factors import FactorGroup
from torchrec_video.steps.results import Results
from torchrec_video.steps.step import Pictures, Restarts, Rollout, StepArrays
from torchrec_video.threads.copies import Copies
from torchrec_video.timeline.blocks.arrays import Arrays, View
from torchrec_video.timeline.blocks.block_writer import Asked, BlockWriter, Columns, Written
from torchrec_video.timeline.blocks.plan import Copy, Plan, add_step
from torchrec_video.timeline.inputs import Inputs
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.watcher import Watcher

_STEPS_BETWEEN_PLANS = 32  # making one costs several steps, and the next may not fit it


class Planner:
    """Writes steps by a plan, and leaves in the block and the ring what the `BlockWriter` would."""

    def __init__(
        self,
        settings: Settings,
        writer: BlockWriter,
        rows: Rows,
        inputs: Inputs,
        watcher: Watcher | None,
    ) -> None:
        self._plan: Plan | None = None
        self._writer = writer
        self._rows = rows
        self._inputs = inputs
        self._watcher = watcher
        self._describes_steps = bool(settings.info) or inputs.has_captions
        self._next_plan_at = 0  # a serial number

    def learn(self, given: StepArrays, written: Written | None) -> None:
        """Make a plan from a step that the writer has just searched, unless one was made lately."""
        serial = self._rows.newest.serial
        if written and serial >= self._next_plan_at:
            self._next_plan_at = serial + _STEPS_BETWEEN_PLANS
            self._plan = self._plan_for(given, written)

    def forget(self) -> None:
        self._plan = None

    def write_step(
        self,
        restarts: Restarts,
        results: Results,
        given: StepArrays,
        pictures: Pictures,
        number: int,
    ) -> Row | None:
        """Write a step by the plan and return its row, or return `None` if it does not fit."""
        plan, writer, watcher = self._plan, self._writer, self._watcher
        if plan is None or restarts is not plan.restarts:
            return None
        arrays = Arrays(given, self._inputs.is_named)
        if arrays.form != plan.form or (flags := self._ask(plan, results)) is None:
            return None
        rows, copies = plan.rows_after(self._rows.newest, number), Copies()
        if self._describes_steps:
            writer.describe(rows[0], results)
        if watcher:
            watcher.free_slots(1)
            if not plan.has_pictures:
                writer.store(rows[0], watcher.store_block_pictures, rows, pictures, copies)
            add_step(plan.to_ring, arrays.values, rows[0].serial, copies)
        block = writer.block_for(plan.buffers, plan.restarts)
        at = block.steps
        add_step(plan.to_block, arrays.values, at, copies)
        plan.buffers.write(at, flags, copies)
        writer.finish(block, at, rows, copies)
        return rows[0]

    def write_steps(
        self,
        rollout: Rollout,
        steps: range,
        number: int,
        can_skip: Callable[[int], bool],
    ) -> list[Row]:
        """Write a rollout's `steps`, up to one that must be read, and return their rows."""
        plan, writer, watcher = self._plan, self._writer, self._watcher
        if plan is None or (watcher and not plan.has_pictures):
            return []
        arrays = Arrays(rollout.arrays, self._inputs.is_named, has_time=True)
        if arrays.form != plan.form:
            return []
        if watcher and watcher.history:
            self._rows.read_closed()  # or these steps could overwrite what their events need
            steps = steps[: watcher.history.ring.slots - 1]
        block = writer.block_for(plan.buffers, plan.restarts)
        first, ahead = block.steps, Copies()
        steps = steps[: plan.buffers.steps - first]
        for copy in plan.to_block:
            copy.add_steps(arrays.values, steps, first, ahead)
        ahead.run()

        rows, count, is_due = [self._rows.newest], 0, False
        while count < len(steps) and not is_due and can_skip(number + count):
            results = rollout.results_at(steps[count])
            if (flags := self._ask(plan, results)) is None:
                break
            new = plan.rows_after(rows[-1], number + count)
            if self._describes_steps:
                writer.describe(new[0], results)
            plan.buffers.write(first + count, flags, copies := Copies())
            copies.run()  # at once, as a function may reuse the tensor that it gave
            is_due = writer.is_due(block, new[0], first + count)
            rows += new
            count += 1
        if not count:
            return []

        step_rows = rows[1 :: block.rows_a_step]
        if watcher and watcher.history:
            # Only now, as the steps after an event would overwrite the first frames of its clip.
            watcher.free_slots(count)
            watcher.history.past.overwritten = rows[-1].serial - watcher.history.ring.slots
            copies = Copies()
            for copy in plan.to_ring:
                copy.add_steps(arrays.values, steps[:count], step_rows[0].serial, copies)
            copies.run()
            for row in step_rows:
                watcher.note_stored(row)
        self._rows.append_to_block(block, rows[1:], is_due)
        return step_rows

    def _ask(self, plan: Plan, results: Results) -> Columns | None:
        """Read the factors and the flags that are no views, or return `None` for a misfit.

        The writer then gets them all, so that no function is called twice.
        """
        asked: Asked = {}
        columns: Columns = {}
        for asker in plan.asked:
            asked[asker] = flags = self._inputs.flags.read(asker, results)
            columns.update(flags or ())
        if plan.has_factors or results.factors:
            assert self._inputs.factors is not None
            columns.update(self._inputs.factors.read(results, is_step=True).items())
        if [*columns] != plan.asked_names:
            self._writer.asked, self._plan = asked, None
            return None
        return columns

    def _plan_for(self, given: StepArrays, written: Written) -> Plan | None:
        """Make a plan, if every column that was copied is a flag or a view of what was given."""
        inputs, history = self._inputs, self._watcher and self._watcher.history
        arrays, buffers = Arrays(given, inputs.is_named), written.block.buffers
        if arrays.form is None or not inputs.reads_only_arrays:
            return None
        plan = Plan(arrays.form, written.rows, buffers, written.block.restarts)
        views = {name: arrays.find(column) for name, column in written.to_block.items()}
        for asker, flags in written.flags.items():
            names = list(flags or ())
            if callable(inputs.flags.askers[asker]) or None in map(views.get, names):
                plan.asked.append(asker)
                plan.asked_names += names
                views = {name: view for name, view in views.items() if name not in names}
        factors = [name for name in views if type(name) is FactorGroup]
        plan.asked_names += factors
        plan.has_factors = bool(inputs.factors and inputs.factors.has_keys)
        for name, view in views.items():
            if name in factors:
                continue
            if view is None:
                return None
            plan.to_block.append(Copy(view, buffers.slots[name], prefers_numpy=not history))
        if history:
            to_ring: dict[Hashable, View | None] = {
                name: arrays.find(column) for name, column in written.to_ring.items()
            }
            if given.pictures is not None and history.takes_as_they_are(written.pictures):
                pictures = list(map(arrays.find, written.pictures))
                plan.has_pictures = None not in pictures
                if plan.has_pictures:
                    to_ring.update(enumerate(pictures))
            for name, view in to_ring.items():
                if view is None:
                    return None
                plan.to_ring.append(Copy(view, history.ring.written[name]))
        return plan
