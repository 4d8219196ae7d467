"""Deciding which steps go into a block: those that follow each other between triggered clips."""

from __future__ import annotations

from torchrec_video.steps.results import Results
from torchrec_video.steps.step import Columns, Pictures, Restarts, Rollout, Step
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.block_writer import BlockWriter
from torchrec_video.timeline.blocks.planner import Planner
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.live import LiveClips
from torchrec_video.timeline.restarts import NO_RESTARTS, StepRestarts
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.triggers import Progress
from torchrec_video.timeline.watcher import Watcher

SHORT_RUN = 24  # a block of fewer steps costs more than it saves


class BlockSteps:
    """Writes steps into blocks, by a plan if they fit it and else by a search.

    A run is the steps between two rows that are neither a step nor its automatic reset.
    """

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        composer: Composer,
        rows: Rows,
        live: LiveClips,
        watcher: Watcher | None,
        restarts: StepRestarts,
        problems: Problems,
    ) -> None:
        self._progress = progress
        self._outbox = composer.outbox
        self._rows = rows
        self._live = live
        self._watcher = watcher
        self._restarts = restarts
        sends_entries = live.reader is not None
        self._writer = BlockWriter(settings, rows, composer, watcher, sends_entries, problems)
        self._planner = Planner(settings, self._writer, rows, composer.inputs, watcher)
        self._run_from = progress.steps
        self._rows_before_blocks = 1  # so many steps of a run are single rows
        self._newest: Row | None = None  # the last step, if it is in a block and nothing came since

    @property
    def is_quiet(self) -> bool:
        """Whether the last step went into a block, and the next needs no `before_step`."""
        return self._newest is not None and not self._live.has_request

    def takes_step(self) -> bool:
        """Say whether the next step can go into a block. The step trigger's answer is kept."""
        steps, watcher = self._progress.steps, self._watcher
        if steps < self._run_from + self._rows_before_blocks:
            return False
        if watcher and not watcher.is_unbroken(steps):
            return False
        if not self._rows.unread and self._has_news():
            return False
        return self._can_skip(steps)

    def write(self, step: Step, results: Results | None) -> None:
        """Write a step, once `takes_step` has said yes. Without `results`, it is only counted."""
        number = self._progress.steps
        pictures = step.show(NO_RESTARTS).pictures  # the host works out a block's masks
        if results is None:
            row = self._writer.count(step, number)
        else:
            row = self._write_with_results(step, results, pictures, number)
        self._live.pictures, self._newest = pictures, row
        self._progress.steps += 1

    def write_rollout(self, rollout: Rollout, steps: range) -> int:
        """Write the first of these steps at once. Return how many, which may be none."""
        if not (self.is_quiet and self.takes_step()):
            return 0
        rows = self._planner.write_steps(rollout, steps, self._progress.steps, self._can_skip)
        if rows:
            self._newest = rows[-1]
            self._progress.steps += len(rows)
            self._live.pictures = rollout.pictures_at(steps[len(rows) - 1])
        return len(rows)

    def count(self, columns: Columns, restarts: Restarts) -> None:
        """Write and read just the rewards and flags of many steps, which are on the host."""
        left = columns.by_name()
        while len(left["reward"]):
            first = self._progress.steps
            self._newest = newest = self._writer.count_many(left, restarts, first)
            self._progress.steps = newest.step + 1
            left = {name: column[newest.step + 1 - first :] for name, column in left.items()}

    def end_rollout(self) -> None:
        """Send a device's open block, as its events wait for it and no step may come for long."""
        if (block := self._rows.open_block) and not block.buffers.is_on_host:
            self._send_block()

    def stop(self) -> None:
        """End the open block, as some other row comes."""
        if self._newest:
            self._send_block()
            self._live.skipped(self._newest)
            self._restarts.note_block(self._rows.read_just_ended)
            self._planner.forget()
            self._newest, self._writer.asked = None, {}

    def end_run(self) -> None:
        """End the run. After a short one, the next is likely to be short too."""
        self.stop()
        if (length := self._progress.steps - self._run_from) > 0:
            self._rows_before_blocks = SHORT_RUN if length < SHORT_RUN else 1
        self._run_from = self._progress.steps

    def _write_with_results(
        self, step: Step, results: Results, pictures: Pictures, number: int
    ) -> Row:
        assert step.arrays is not None
        arrays = step.arrays(results)
        if row := self._planner.write_step(step.restarts, results, arrays, pictures, number):
            return row
        self._planner.forget()
        row, written = self._writer.write(step, results, pictures, number)
        self._planner.learn(arrays, written)
        return row

    def _send_block(self) -> None:
        """Let the host have the steps so far. This waits no more than a step would."""
        self._rows.close_block()
        self._rows.read_arrived()

    def _can_skip(self, step: int) -> bool:
        """Say whether only an event can open a clip on this step."""
        progress = self._progress
        if not progress.enabled or (self._live.has_lanes and not self._live.can_skip(step)):
            return False
        # The trigger that was just asked may have paused, or called `start`.
        return progress.enabled and (self._watcher is None or progress.start.served)

    def _has_news(self) -> bool:
        """Say whether the next row may change a clip, so that a CPU should read it at once."""
        if self._outbox.waiting:
            return True
        return self._watcher is not None and self._watcher.expects_clip(self._progress.steps)
