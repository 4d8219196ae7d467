"""One loop's steps and resets as rows, and the clips that come of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable

import numpy as np

from torchrec_video.compose.overlays.outcome import LINGER_SECONDS
from torchrec_video.steps.masks import as_mask, if_any
from torchrec_video.steps.results import Results
from torchrec_video.steps.step import (
    Batch,
    Columns,
    Ends,
    Reset,
    RestartMasks,
    Restarts,
    Rollout,
    Shown,
    Step,
)
from torchrec_video.threads.host_copy import Column, HostCopy, as_bools
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.blocks.block import Block
from torchrec_video.timeline.blocks.block_steps import BlockSteps
from torchrec_video.timeline.blocks.stretch import Quiet, Steps, Stretch
from torchrec_video.timeline.composer import Composer
from torchrec_video.timeline.counting import Counting, terminations_on, with_terminations
from torchrec_video.timeline.counts import Tally
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.live import LiveClips
from torchrec_video.timeline.restarts import StepRestarts
from torchrec_video.timeline.row import Episodes, Row, RowEntries, RowKind
from torchrec_video.timeline.rows import Rows
from torchrec_video.timeline.settings import Settings
from torchrec_video.timeline.table_rows import TableRowsMaker
from torchrec_video.timeline.triggers import Progress
from torchrec_video.timeline.watcher import LastEvent, Watcher

USES_BLOCKS = True  # tests compare the two ways


class Timeline:
    """Writes each row at once, and reads it when its columns have reached the host.

    A triggered clip takes its pictures as they go by. All that follows from a row's numbers,
    such as an event or an overlay's values, happens in the order that the rows are read.
    """

    def __init__(
        self,
        settings: Settings,
        batch: Batch,
        progress: Progress,
        composer: Composer,
        problems: Problems,
    ) -> None:
        settings.check_batch(len(batch.envs))
        self._settings = settings
        self._progress = progress
        self._composer = composer
        self._problems = problems
        self._count = len(batch.envs)
        self.rows = Rows(self._saved_numbers(), batch, self, problems)
        composer.follow(batch, self.rows)
        schedule = settings.schedule
        linger = 0  # the steps for which a grid goes on showing an outcome
        if (composer.needs.outcome or settings.saves_numbers) and not schedule.per_episode:
            linger = math.ceil(LINGER_SECONDS * composer.fps) * schedule.skip
        self.live = LiveClips(settings, batch, progress, composer, self.rows, linger, problems)
        table_rows = None
        if progress.table and (factors := composer.inputs.factors):
            factors.earlier = {factor.name: factor for factor in progress.table.factors()}
            progress.table.follow(lambda: factors.groups)
            table_rows = TableRowsMaker(
                progress.table, batch.envs, self.rows, progress.counts.name_of
            )
        self._counting: Counting | None = None
        self._watcher: Watcher | None = None
        if settings.events or table_rows:
            self._counting = Counting(progress.counts, table_rows)
        if settings.events and self._counting:
            self._watcher = Watcher(
                settings, batch, progress, composer, self.rows, self._counting, linger, problems
            )
        self._is_paused = False  # as of the newest step
        self._idles_between_clips = batch.has_env and not settings.looks_back
        self._can_idle = False  # the first step is read, so a mistake in the options shows at once
        self._restarts = StepRestarts()
        if warning := batch.wrong_guess_warning:
            self._restarts = StepRestarts(functools.partial(problems.warn_once, warning))
        self._blocks: BlockSteps | None = None
        has_gaps = not schedule.continuous and schedule.episode_trigger is None
        if USES_BLOCKS and has_gaps and settings.counts_episodes:
            self._blocks = BlockSteps(
                settings,
                progress,
                composer,
                self.rows,
                self.live,
                self._watcher,
                self._restarts,
                problems,
            )
        self._reads_results = settings.reads_results or self._blocks is not None  # as a plan does

    @property
    def is_quiet(self) -> bool:
        """Whether the last step went into a block, and the next needs no `before_step`."""
        return self._blocks is not None and self._blocks.is_quiet

    @property
    def is_recording(self) -> bool:
        return self.live.is_recording

    @property
    def is_making_frames(self) -> bool:
        """Whether a triggered clip is open, and takes the next step."""
        return bool(self._composer.open_clips) and self.live.is_recording

    @property
    def has_unread_rows(self) -> bool:
        return bool(self.rows.unread)

    @property
    def newest_serial(self) -> int:
        return self.rows.newest.serial

    def catch_up(self) -> None:
        """Read all rows so far. This waits for the device."""
        self.rows.catch_up()

    def before_step(self, is_partial: bool, may_withhold: bool) -> None:
        """Hold the pictures that a frame could still need.

        An env keeps its picture through a partial step, and where the step withholds a new one.
        """
        if self._blocks:
            if self._blocks.is_quiet and not is_partial:
                return
            self._blocks.stop()
        self.live.before_step(is_partial or may_withhold)
        if is_partial and self._watcher and self.live.pictures:
            self.live.pictures.hold(())

    def will_idle(self) -> bool:
        """Say whether no triggered clip will show the coming step, and keep to that."""
        return self.live.will_idle()

    def step(self, step: Step) -> None:
        """Write a step: into a block where that is possible, and else as a row of its own.

        An env's step that no clip can show is only counted, and its results are not read.
        """
        results = None
        if self._reads_results and not (self._can_idle and self.live.will_idle()):
            results = step.results()
        self._can_idle = self._idles_between_clips
        if self._blocks and step.arrays and self._blocks.takes_step():
            self._is_paused = False
            self._blocks.write(step, results)
            return
        columns = step.columns()
        if columns.moved is not None:  # an env that stands still shows an earlier step's results
            self._idles_between_clips = False
        if self._blocks:
            self._blocks.stop()
        masks = self._restarts.masks(step.restarts, columns)
        shown = step.show(masks)
        self._write_row(results, columns, masks, shown)
        if masks.within_step is not None:
            pictures = shown.first_pictures() if shown.first_pictures else None
            results = step.next_results() if step.next_results else None
            self.reset(Reset(pictures, results, automatic=True))

    def rollout(self, rollout: Rollout, steps: range) -> int:
        """Write the first of these steps into a block at once. Return how many, or none."""
        return self._blocks.write_rollout(rollout, steps) if self._blocks else 0

    def count(self, columns: Columns, restarts: Restarts) -> None:
        """Count many steps for a recorder that has no clips. The columns are `[steps, envs]`."""
        assert self._blocks is not None
        self._blocks.count(columns, restarts)

    def end_rollout(self) -> None:
        if self._blocks:
            self._blocks.end_rollout()

    def show_reset(self) -> None:
        """Make a frame of the last reset's pictures, though no step has followed."""
        self.live.add_reset_frame(None)

    def _write_row(
        self, results: Results | None, columns: Columns, masks: RestartMasks, shown: Shown
    ) -> None:
        settings, progress, live, watcher = self._settings, self._progress, self.live, self._watcher
        row = self.rows.new("step", progress.steps)
        row.is_watched = watcher is not None and progress.enabled
        row.is_paused = self._is_paused = not progress.enabled
        if results is not None:
            row.ended_observations = results.ended_observations
            if settings.info:
                row.info = StepInfo(settings.info, results)
        entries = {}
        if settings.counts_episodes:
            entries = self._start_copy(row, _row_columns(columns, masks, shown), results)
        if live.wanting_reset_frame:
            live.add_reset_frame(row)
        if settings.overlays and (row.is_watched or live.is_recording):
            row.captions = self._composer.inputs.captions()
        if watcher and row.is_watched:
            # A picture that a triggered clip fetches too is not rendered twice.
            is_shared = shown.pictures.is_rendered and live.is_recording
            is_as_given = columns.moved is None and not is_shared
            try:
                watcher.store_step(row, shown, is_as_given, entries)
            except Exception as error:  # the step still counts, and the history has a gap
                self._problems.add(error)
                row.is_watched = False
        self.rows.append(row)
        live.step(row, shown, masks)
        progress.steps += 1

    def end(self, ends: Ends, moved: Column | None) -> None:
        """End episodes between steps, as a reset or a time limit outside the recorder does."""
        self._end_run()
        if self._settings.counts_episodes:
            row = self.rows.new("end", self._progress.steps)
            row.copy = HostCopy(ends._asdict() | {"moved": moved})
            row.is_paused = self._is_paused
            self.live.has_unread_ends = True
            self.rows.append(row)

    def close_ended(self, only_to_render: bool = False) -> None:
        """Close the triggered clips of the episodes that `end` has ended."""
        if self.live.may_need_render or not only_to_render:
            self.live.close_ended(can_render=True)

    def before_reset(self, mask: Column | None, can_render: bool = True) -> None:
        """End the episodes of these envs, or with `None` of all, as they are about to be reset."""
        everyone = np.ones(self._count, bool)
        self.end(Ends(truncated=everyone if mask is None else mask), None)
        self.live.before_reset(mask, can_render)

    def reset(self, reset: Reset) -> None:
        """Begin new episodes."""
        if not (reset.automatic and reset.pictures):  # which belongs to the step before it
            self._end_run()
        is_full = reset.mask is None and not reset.automatic
        if not reset.automatic:
            self._restarts.note_reset(reset.mask)
        if is_full:  # the policy will not see the last pictures
            self.rows.then(self._composer.outbox.settle_closed)
        if self._settings.counts_episodes:
            self._write_reset_row(reset, is_full)
        self.live.reset(reset, is_full)

    def _write_reset_row(self, reset: Reset, is_full: bool) -> None:
        kind: RowKind = "automatic reset" if reset.automatic else "masked reset"
        mask = reset.mask
        if is_full:
            kind, mask = "reset", np.ones(self._count, bool)
        row = self.rows.new(kind, self._progress.steps)
        row.seeds = reset.seeds
        entries = self._start_copy(row, {"first": mask}, reset.results)
        watcher = self._watcher if self._progress.enabled else None
        if watcher and reset.pictures:
            row.captions = self._composer.inputs.captions(only_entries=reset.automatic)
            if is_full:
                watcher.store(row, reset.pictures, reset.pictures.fetch_new(), entries)
        self.rows.append(row)
        if watcher and not is_full:
            watcher.store_masked_reset(row, reset.pictures, entries)

    def flush(self) -> None:
        """Read all rows, and finish the clips that have ended."""
        self.rows.catch_up()
        if not self.live.may_need_render:  # which only a step or a reset may do
            self.live.close_ended(can_render=False)
        self._composer.outbox.settle_closed()

    def take_snapshot(self, seconds: float) -> None:
        """Send on the last seconds of the history, for Live. This waits for the device."""
        if self._watcher:
            self.rows.catch_up()
            self._watcher.take_snapshot(seconds)

    def cut(self) -> None:
        """End every open clip. This may run on another thread, or after the env has closed."""
        try:
            self.rows.catch_up()
            self._composer.streams.before_freeing()
            self.live.cut()
            if self._watcher:
                self._watcher.scheduler.cut()
            self._composer.inputs.flags.warn_of_unseen_keys()
        finally:
            self._composer.close_all()

    def recover(self) -> None:
        """End every clip after an interrupt, which may have cost a step or a frame."""
        for clip in [*self._composer.open_clips, *self.live.scheduler.clips.values()]:
            clip.complete = False
        self.cut()
        self.rows.mark_steps_missing()
        self._end_run()
        if self._watcher:
            self._watcher.has_gap = True

    def give_up_gpu(self) -> None:
        """End the clips with what has reached the host, and forget the rest."""
        self.rows.drop_unread()
        self._composer.outbox.drop_history_frames()
        self.recover()
        self._composer.outbox.drop_history_frames()
        self.close(None)

    def close(self, event: LastEvent | None) -> None:
        """Free the history, after a cut. With an `event`, it is first saved as a clip."""
        self._end_run()
        if self._watcher:
            self._watcher.close(event)
            self._composer.close_all()

    def resume(self) -> None:
        """Take the episodes' numbers from a checkpoint that was just loaded."""
        self._end_run()
        old = self.rows.episodes.number
        self.rows.renumber(self._saved_numbers())
        if self._counting:
            self._counting.renumber(self.rows.episodes.number - old)
        for clip in self._composer.open_clips:
            if clip.episode and clip.episode.number == old[clip.place]:
                clip.episode = clip.episode._replace(
                    number=self.rows.episodes.of(clip.place).number
                )
        self.live.resume()
        if self._watcher:
            self._watcher.resume()

    def peek(self) -> tuple[Episodes, Tally]:
        """Return the episodes and events so far, with the open block's if that is on the host.

        It changes nothing, so it needs no turn. If the block is read meanwhile, it is left out.
        """
        block, tally = self.rows.open_block, self._progress.counts.total
        if block and block.steps and block.buffers.is_on_host and self.rows.unread == [block]:
            copy = Block(block.buffers, block.restarts)
            copy.rows = block.rows.copy()
            copy.start_copy()
            steps = Steps(copy, copy.steps, self.rows.episodes, self.rows.awaiting_reset())
            if self._watcher:
                tally = tally.plus(self._watcher.edges.look_ahead(steps, steps.count).tally)
            episodes = Stretch(steps, Quiet(steps.count)).after
            if block is self.rows.open_block:
                return episodes, tally
        return self.rows.episodes, self._progress.counts.total

    @property
    def needs_every_row(self) -> bool:
        """Whether a frame or a clip waits for the next row, so that no step may be skipped."""
        watcher = self._watcher
        return bool(self._composer.outbox.waiting or (watcher and watcher.scheduler.clips))

    def read(self, row: Row) -> None:
        """Pass on a row whose columns have reached the host."""
        outbox, watcher = self._composer.outbox, self._watcher
        if self.live.reader:
            self.live.read(row)
        if watcher and watcher.history:
            watcher.history.add(row)
        if row.kind == "step" and outbox.waiting:
            outbox.settle()
        if watcher:
            watcher.read(row, self.rows.episodes)
        elif self._counting:
            risen = terminations_on(row) if self._settings.only_counts else {}
            self._counting.take_row(row, risen, missed=0)

    def look_ahead(self, steps: Steps) -> Quiet:
        """Find how many of a block's steps can be skipped."""
        watcher, count = self._watcher, steps.count
        # The last step stays a row if a frame may show its values, or if storing it failed.
        if self.live.reader is not None or (watcher and not steps.last_row.is_watched):
            count -= 1
        if watcher is None:
            quiet = Quiet(count, tally=Tally(episodes=steps.episodes_ended(count)))
            return with_terminations(quiet, steps) if self._settings.only_counts else quiet
        return watcher.edges.look_ahead(steps, count)

    def skip(self, stretch: Stretch) -> None:
        """Pass on steps that open no clip."""
        if self.live.reader:
            self.live.reader.skip(stretch)
        if self._watcher:
            self._watcher.skip(stretch)
        elif self._counting:
            self._counting.take_stretch(stretch)

    def _end_run(self) -> None:
        if self._blocks:
            self._blocks.end_run()

    def _start_copy(
        self, row: Row, columns: dict[Hashable, Column], results: Results | None
    ) -> RowEntries:
        """Send the row's columns and flags to the host. Return its entries, for the history."""
        inputs, entries = self._composer.inputs, {}
        if results is not None and self._settings.has_values:
            entries = inputs.entries(row, results, has_reward="reward" in columns)
        if results is not None and row.kind == "step":
            for asker in inputs.flags.askers:
                if asker == "success" or row.is_watched:
                    for name, flags in (inputs.flags.read(asker, results) or {}).items():
                        columns[name] = as_bools(flags)
        if results is not None and inputs.factors and row.kind != "automatic reset":
            columns.update(inputs.factors.read(results, is_step=row.kind == "step").items())
        late = inputs.late.take(columns)
        if self.live.reader:
            columns.update(entries.items())
        row.copy = copy = HostCopy(columns)
        if late:
            late.get = lambda name: copy.get()[name]
        return entries

    def _saved_numbers(self) -> list[int]:
        """Return each env's next episode number. One that the checkpoint lacks has the first's."""
        saved = self._progress.episodes or [0]
        return (saved + saved[:1] * self._count)[: self._count]


def _row_columns(columns: Columns, masks: RestartMasks, shown: Shown) -> dict[Hashable, Column]:
    """Return a step's own columns as a row has them. Flags that no env has are left out."""
    found: dict[Hashable, Column | None] = {"reward": columns.reward, "total": columns.total}
    found |= {"moved": columns.moved, "first": masks.first, "withheld": shown.withheld}
    ends = [as_mask(flags) for flags in columns.ends]
    if any(if_any(mask) is not None for mask in ends):
        found.update(zip(Ends._fields, ends, strict=True))
    return {name: column for name, column in found.items() if column is not None}
