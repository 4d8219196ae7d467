"""Writing a step into the open block and the history, in one fused copy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

from torch import Tensor

from torchrec_video.steps.results import Results
from torchrec_video.steps.step import Pictures, Restarts, Step
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.block import Block, Buffers, Layout, layout_of
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.counts import is_last_counted_step, stretch_at
from torchrec_video.timeline.flags import Asker, FlagColumns
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.late_columns import LateColumns
from torchrec_video.timeline.row import OfReset, RingName, Row, RowEntries
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.watcher import Watcher

_MAX_LAYOUTS = 8  # an entry that comes only on some steps makes two
T = TypeVar("T")
Columns = dict[Hashable, Column]
Asked = dict[Asker, FlagColumns | None]  # `None` for one that has failed


class Written(NamedTuple):
    """What a step without a plan has copied, by the names in the block and in the ring."""

    rows: list[Row]
    block: Block
    to_block: Columns
    flags: Asked  # which are among those
    to_ring: dict[RingName, Tensor]
    pictures: list[Tensor]


class BlockWriter:
    """Searches a step for its columns, and writes them. Clips open only as the block is read."""

    def __init__(
        self,
        settings: Settings,
        rows: Rows,
        composer: Composer,
        watcher: Watcher | None,
        sends_entries: bool,
        problems: Problems,
    ) -> None:
        """Make a writer. With `sends_entries`, blocks hold them for a triggered clip to come."""
        self.asked: Asked = {}  # flags that the next step has been asked for already
        self._settings = settings
        self._rows = rows
        self._problems = problems
        self._inputs = composer.inputs
        self._streams = composer.streams
        self._watcher = watcher
        self._sends_entries = sends_entries
        self._buffers: dict[Layout, Buffers] = {}

    def count(self, step: Step, number: int) -> Row:
        """Write just the reward and the flags of a step."""
        columns, copies = step.columns().by_name(), Copies()
        rows = self._rows_of(step, number)
        block = self.block_for(self._buffers_for(columns), step.restarts)
        at = block.steps
        block.buffers.write(at, columns, copies)
        self.finish(block, at, rows, copies)
        return rows[0]

    def count_many(self, columns: Columns, restarts: Restarts, number: int) -> Row:
        """Write as many of these steps as fit one block, and return the last one's row."""
        buffers = self._buffers_for({name: column[0] for name, column in columns.items()})
        steps = min(len(columns["reward"]), buffers.steps, stretch_at(number).stop - number)
        self._rows.start_block(block := Block(buffers, restarts))
        for name, column in columns.items():
            buffers.arrays[name][:steps] = column[:steps]
        rows, newest = [], self._rows.newest
        for step in range(number, number + steps):
            rows.append(newest := Row("step", newest.index + 1, newest.serial + 1, step))
            if restarts.is_within_step:
                newest = Row("automatic reset", newest.index + 1, newest.serial, step + 1)
                rows.append(newest)
        self._rows.append_to_block(block, rows, is_due=True)
        return rows[-block.rows_a_step]

    def write(
        self, step: Step, results: Results, shown: Pictures, number: int
    ) -> tuple[Row, Written | None]:
        """Search a step and write it. There is no `Written` if no plan can be made of it."""
        inputs, watcher = self._inputs, self._watcher
        columns, copies = step.columns().by_name(), Copies()
        rows = self._rows_of(step, number)
        row = rows[0]
        row.is_watched = watcher is not None
        row.ended_observations = results.ended_observations
        entries = inputs.entries(row, results, has_reward="reward" in columns)
        asked, self.asked = self.asked, {}
        for asker in inputs.flags.askers:
            if asker not in asked:
                asked[asker] = inputs.flags.read(asker, results)
            columns |= asked[asker] or {}
        if inputs.factors:
            columns.update(inputs.factors.read(results, is_step=True).items())
        own_entries = {}
        self.describe(row, results, inputs.late)
        if step.restarts.is_within_step:
            own_entries = self._read_reset(step, row, rows[1], entries)
        pictures: list[Tensor] = []
        if watcher:
            watcher.free_slots(1)
            self.store(row, watcher.store_block_entries, rows, entries, own_entries, copies)
        if watcher and row.is_watched:
            pictures = self.store(row, watcher.store_block_pictures, rows, shown, copies) or []
        if self._sends_entries:
            columns |= entries | {OfReset(entry): x for entry, x in own_entries.items()}
        late = inputs.late.take(columns)
        block = self.block_for(self._buffers_for(columns), step.restarts)
        at = block.steps
        if late:
            late.get = lambda name: self._closed(block).get()[name][at]
        block.buffers.write(at, columns, copies)
        self.finish(block, at, rows, copies)
        if late or (watcher and not pictures) or None in asked.values():
            return row, None
        to_ring = {name: entries[entry] for entry, name in row.names.items()}
        if watcher:
            to_ring |= {rows[-1].names[entry]: x for entry, x in own_entries.items()}
        return row, Written(rows, block, columns, asked, to_ring, pictures)

    def describe(self, row: Row, results: Results, late: LateColumns | None = None) -> None:
        """Give a step its `info` and captions."""
        inputs = self._inputs
        if self._settings.info:
            row.info = info = StepInfo(self._settings.info, results)
            if self._watcher:
                info.hold(late)
        if inputs.has_captions and self._watcher:
            row.captions = inputs.captions()

    def _rows_of(self, step: Step, number: int) -> list[Row]:
        """Make the step's row, and that of its automatic reset if it has one."""
        row = self._rows.new("step", number)
        if not step.restarts.is_within_step:
            return [row]
        return [row, Row("automatic reset", row.index + 1, row.serial, number + 1)]

    def _read_reset(self, step: Step, row: Row, reset: Row, of_step: RowEntries) -> RowEntries:
        """Return those of an automatic reset's entries that are not the same as its step's."""
        inputs, entries = self._inputs, {}
        if step.next_results and inputs.reads_resets:
            entries = inputs.entries(reset, step.next_results(), has_reward=False)
        if row.captions:
            reset.captions = inputs.captions(only_entries=True)
        return {key: x for key, x in entries.items() if not _is_same_view(x, of_step.get(key))}

    def store(self, row: Row, store: Callable[..., T], *arguments: object) -> T | None:
        """Call a function that stores part of a step in the history, and report its failure."""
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

    def block_for(self, buffers: Buffers, restarts: Restarts) -> Block:
        """Return the open block if it suits, and else open another."""
        block = self._rows.open_block
        if block is None or block.buffers is not buffers or block.restarts != restarts:
            for kind in buffers.by_kind:
                self._streams.add(kind.device)
            self._rows.start_block(block := Block(buffers, restarts))
        return block

    def finish(self, block: Block, at: int, rows: list[Row], copies: Copies) -> None:
        """Run a step's copies, and append its rows."""
        copies.run()
        if self._watcher and rows[0].is_watched:
            self._watcher.note_stored(rows[0], not block.buffers.is_on_host)
        self._rows.append_to_block(block, rows, self.is_due(block, rows[0], at))

    def _closed(self, block: Block) -> Block:
        if block is self._rows.open_block:
            self._rows.close_block()
        return block

    def is_due(self, block: Block, row: Row, at: int) -> bool:
        """Say whether the block must be read before the next step."""
        buffers, watcher = block.buffers, self._watcher
        if at + 1 == buffers.steps or is_last_counted_step(row.step):
            return True
        if watcher is None or watcher.history is None:
            return False
        if not row.is_watched:
            return True
        if buffers.is_on_host:
            return watcher.edges.may_rise(buffers.causes, at, row.step)
        return at >= watcher.history.ring.spare


def _is_same_view(first: Tensor, second: Tensor | None) -> bool:
    if type(first) is not Tensor or type(second) is not Tensor:  # only those have an address
        return first is second
    is_alike = (first.shape, first.stride()) == (second.shape, second.stride())
    return is_alike and first.data_ptr() == second.data_ptr()
