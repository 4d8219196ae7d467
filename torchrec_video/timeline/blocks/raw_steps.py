"""The second way into a timeline: steps that follow each other while no triggered clip is open."""

from __future__ import annotations

from collections.abc import Callable

from torchrec_video.steps.step import Given, Pictures, RawStep, Values
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.block_writer import BlockWriter
from torchrec_video.timeline.blocks.planner import Planner
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.live import LiveClips
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.triggers import Progress
from torchrec_video.timeline.watcher import Watcher

SHORT_RUN = 24  # a block of fewer steps costs more than it saves


class RawSteps:
    """If it `takes_step`, try `planned_step`, and call `step` if that does not fit."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        composer: Composer,
        rows: Rows,
        live: LiveClips,
        watcher: Watcher | None,
        problems: Problems,
    ) -> None:
        self._run_from = progress.steps  # the first step since anything but an automatic reset came
        self._ordinary_steps = 1  # that a run begins with
        self._progress, self._outbox, self._rows = progress, composer.outbox, rows
        self._live, self._watcher = live, watcher
        sends_entries = live.reader is not None
        self._writer = BlockWriter(settings, rows, composer, watcher, sends_entries, problems)
        self._planner = Planner(settings, self._writer, rows, composer.inputs, watcher)
        self._newest: Row | None = None  # the last step, if it was a raw one and nothing came since

    @property
    def is_quiet(self) -> bool:
        """Whether the last step was a raw one, and the next needs no `before_step`."""
        return self._newest is not None and not self._live.has_request

    @property
    def needs_pictures(self) -> bool:
        """Whether `planned_step` does, as it may copy them from what is given."""
        plan = self._planner.plan
        return self._live.has_lanes or not (plan is None or plan.has_pictures)

    def takes_step(self) -> bool:
        """This may ask the step trigger, whose answer is kept."""
        steps, watcher = self._progress.steps, self._watcher
        if steps < self._run_from + self._ordinary_steps:
            return False
        if watcher and not watcher.is_unbroken(steps):
            return False
        if not self._rows.unread and self._has_news():
            return False
        return self._can_skip(steps)

    def planned_step(self, given: Given, values: Values, pictures: Pictures | None) -> bool:
        """Whether it had the form of the last step, and was written."""
        row = self._planner.write_step(given, values, pictures, self._progress.steps)
        if row is None:
            return False
        self._live.pictures, self._newest = pictures, row
        self._progress.steps += 1
        return True

    def planned_steps(
        self, rollout: Given, steps: range, values_of: Callable[[int], Values]
    ) -> int:
        """Write the first of a rollout's `steps` at once. Returns how many, which may be none."""
        if not self.takes_step():
            return 0
        number = self._progress.steps
        rows = self._planner.write_steps(rollout, steps, values_of, number, self._can_skip)
        if rows:
            self._newest = rows[-1]
            self._progress.steps += len(rows)
        return len(rows)

    def step(self, step: RawStep) -> None:
        self._live.pictures, self._planner.plan = step.pictures, None
        self._newest, written = self._writer.write(step, self._progress.steps)
        self._progress.steps += 1
        self._planner.learn(step, written)

    def end_rollout(self) -> None:
        """The next may not come for minutes, and a device's events wait for their block."""
        if (block := self._rows.open_block) and not block.buffers.is_on_host:
            self._send_block()

    def stop(self) -> None:
        """Before any other row."""
        if self._newest:
            self._send_block()
            self._live.skipped(self._newest)
            self._newest, self._planner.plan, self._writer.asked = None, None, {}

    def end_run(self) -> None:
        """Before a row that is no step. After a short run, the next is likely to be short too."""
        self.stop()
        if (length := self._progress.steps - self._run_from) > 0:
            self._ordinary_steps = SHORT_RUN if length < SHORT_RUN else 1
        self._run_from = self._progress.steps

    def _send_block(self) -> None:
        """Let the host have the steps so far. This waits no more than a step would."""
        self._rows.close_block()
        self._rows.read_arrived()

    def _can_skip(self, step: int) -> bool:
        """Whether only an event can open a clip here. The trigger may pause, or call `start`."""
        progress = self._progress
        if not progress.enabled or (self._live.has_lanes and not self._live.can_skip(step)):
            return False
        return progress.enabled and (self._watcher is None or progress.start.served)

    def _has_news(self) -> bool:
        """Whether the next row may change a clip, so that on a CPU it should be read at once."""
        watcher = self._watcher
        if self._outbox.waiting or watcher is None:
            return bool(self._outbox.waiting)
        return bool(watcher.scheduler.clips) or watcher.edges.is_true_with_room(
            self._progress.steps
        )
