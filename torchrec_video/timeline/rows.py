"""The queue of rows that are on their way to the host, and the totals of those that have come."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import Protocol

import numpy as np

from torchrec_video.steps.masks import if_any
from torchrec_video.steps.step import Batch
from torchrec_video.stored.record import TERMINATED
from torchrec_video.threads.problems import Problems, is_gpu_failure
from torchrec_video.timeline.blocks.block import Block
from torchrec_video.timeline.blocks.stretch import Quiet, Steps, Stretch
from torchrec_video.timeline.restarts import restarted_within_step
from torchrec_video.timeline.row import Episode, Episodes, Mask, Row, RowKind

LATE_STEPS = {"cuda": 3}  # the host may be one more than this ahead of a device's flags


class Reader(Protocol):
    """Gets the rows in order. After an interrupt, it may get a row or a stretch again."""

    def read(self, row: Row) -> None: ...

    @property
    def needs_every_row(self) -> bool: ...

    def look_ahead(self, steps: Steps) -> Quiet:
        """Find how many of these steps can be skipped, and change nothing."""

    def skip(self, stretch: Stretch) -> None: ...


class Rows:
    """Reads the rows in order as they reach the host, and takes each into the running totals."""

    def __init__(
        self, numbers: list[int], batch: Batch, reader: Reader, problems: Problems
    ) -> None:
        self.episodes = Episodes.starting_at(numbers)
        self.episodes_before = self.episodes  # the row that is being read
        self.newest = Row("end", -1, 0, 0)
        self.unread: list[Row | Block | Stretch | Callable[[], object]] = []
        self.open_block: Block | None = None  # the last of `unread`, while it takes further steps
        self.late_steps = LATE_STEPS["cuda"]  # a history may allow fewer
        self._batch = batch
        self._reader = reader
        self._problems = problems
        self._newest_slot_is_reset = False
        self._first: Mask | None = None  # of the last step that was counted
        self._last_ends: np.ndarray | None = None  # of that step: not zero where an env ended
        self._seeds: dict[int, tuple[int, int | None]] = {}  # by env: an episode, and its seed
        self._doubtful = np.full(len(numbers), -1)  # each env's last episode that may lack a step
        self._joined_late = np.full(len(numbers), -1)  # each env's episode whose start was missed
        self._id = secrets.token_hex(6)  # ranks, workers and restarts repeat the episodes' numbers
        self._renumbered = np.zeros(len(numbers), int)  # how far checkpoints have moved them

    def new(self, kind: RowKind, step: int) -> Row:
        """Make the next row. Resets with no step between them share a slot of the ring."""
        takes_slot = kind == "step" or (kind == "reset" and not self._newest_slot_is_reset)
        return Row(kind, self.newest.index + 1, self.newest.serial + takes_slot, step)

    def append(self, row: Row) -> None:
        """Append a row, and read those that have arrived."""
        if self.open_block:
            self.close_block()
        unread = [*self.unread, row] if row.copy else self.unread
        self.newest, self.unread = row, unread  # at once, in case of an interrupt
        if row.kind in ("step", "reset"):
            self._newest_slot_is_reset = row.kind == "reset"
        self._read(wait_until=row.serial - 1 - self.late_steps)

    def start_block(self, block: Block) -> None:
        self.close_block()
        self.open_block, self.unread = block, [*self.unread, block]

    def append_to_block(self, block: Block, rows: list[Row], is_due: bool) -> None:
        """Append steps to the open block. Each is followed by its automatic reset, if any."""
        self._newest_slot_is_reset = False
        self.newest, block.rows[len(block.rows) :] = rows[-1], rows  # at once, as in `append`
        if is_due:
            block.start_copy(is_read_next=self.unread[0] is block)
            self.close_block()
        if self.unread[0] is not self.open_block:
            self.read_arrived()

    def close_block(self) -> None:
        """Start the open block's way to the host."""
        if self.open_block:
            self.open_block.start_copy()
            self.open_block = None

    def read_arrived(self) -> None:
        """Read the rows that have arrived, and wait for those more than `late_steps` behind."""
        self._read(wait_until=self.newest.serial - 1 - self.late_steps)

    def then(self, action: Callable[[], object]) -> None:
        """Do this once the rows so far are read."""
        if self.open_block:
            self.close_block()
        if self.unread:
            self.unread.append(action)
        else:
            action()

    def catch_up(self) -> None:
        """Read all rows so far. This waits for the device."""
        self.close_block()
        self.read_closed()

    def read_closed(self) -> None:
        """Read all rows before the open block. This waits for the device."""
        self._read(wait_until=self.newest.serial)

    def drop_unread(self) -> None:
        """Forget the rows that a failed GPU will never send, and the frames that wait for them."""
        self.open_block, self.unread = None, []

    def awaiting_reset(self) -> Mask:
        """Return the envs that ended on the last step that was read, and were not reset since."""
        is_over = self.episodes.outcome != 0
        if self._last_ends is None:
            return np.zeros_like(is_over)
        return is_over & self._last_ends.astype(bool, copy=False)

    def read_just_ended(self) -> Mask:
        """Return `awaiting_reset` as of the newest row. This waits for the device."""
        self.catch_up()
        return self.awaiting_reset()

    def renumber(self, next_numbers: list[int]) -> None:
        """Go on from a checkpoint's episode numbers."""
        number = np.array(next_numbers) - (self.episodes.length > 0)
        self._doubtful = self._doubtful + (number - self.episodes.number)
        self._joined_late = self._joined_late + (number - self.episodes.number)
        self._renumbered = self._renumbered + (number - self.episodes.number)
        self.episodes = self.episodes._replace(number=number)

    def mark_steps_missing(self) -> None:
        """Note that a step may be missing here, which could also have started an episode."""
        self._doubtful = self.episodes.number + (self.episodes.outcome != 0)

    def mark_joined_late(self) -> None:
        """Note that the first episodes began before the first row."""
        self.mark_steps_missing()
        self._joined_late = self._doubtful

    def saw_start(self, env: int, episode: Episode) -> bool:
        return bool(episode.number > self._joined_late[env])

    def seed_of(self, env: int, episode: Episode) -> int | None:
        number, seed = self._seeds.get(env, (-1, None))
        return seed if number == episode.number else None

    def id_of(self, env: int, episode: Episode) -> str:
        return f"{self._id}-{env}-{episode.number - self._renumbered.item(env)}"

    def is_whole(self, env: int, episode: Episode) -> bool:
        """Say whether no step of this episode can have been missed."""
        return bool(episode.number > self._doubtful[env])

    def are_whole(self, envs: np.ndarray, numbers: np.ndarray) -> Mask:
        """Say the same of many episodes."""
        return numbers > self._doubtful[envs]

    def _read(self, wait_until: int) -> None:
        while self.unread:
            item = self.unread[0]
            if callable(item):
                del self.unread[0]
                item()
                continue
            if item is self.open_block:
                return
            if item.copy and item.serial > wait_until and not item.copy.has_arrived():
                return
            try:
                if isinstance(item, Block):
                    self._split(item)
                    continue
                if isinstance(item, Stretch):
                    self._skip(item)
                else:
                    if not item.is_counted:
                        self._count(item)
                    self._reader.read(item)
            except Exception as error:  # it would stop all later rows
                if is_gpu_failure(error):
                    raise
                self._problems.add(error)
            if isinstance(item, Row):
                item.columns, item.copy = {}, None
            del self.unread[0]

    def _split(self, block: Block) -> None:
        """Take a block's quiet steps out as a stretch, and the step after those as rows."""
        count = block.steps_left
        if self._reader.needs_every_row:
            count = min(count, 1)
        if not count:
            del self.unread[0]
            return
        steps = Steps(block, count, self.episodes, self.awaiting_reset())
        if self._batch.wrong_guess_warning and steps.contradict_the_guess():
            self._problems.warn_once(self._batch.wrong_guess_warning)
        if self._batch.stepped_on_warning and steps.go_on_after_terminated():
            self._problems.warn_once(self._batch.stepped_on_warning)
        quiet = self._reader.look_ahead(steps) if count > 1 else Quiet(0)
        parts: list[Row | Stretch] = []
        if quiet.steps:
            parts.append(Stretch(steps, quiet))
        if quiet.steps < count:
            parts += steps.rows_of(quiet.steps)
        self.unread[:0], block.steps_read = parts, block.steps_read + min(quiet.steps + 1, count)

    def _skip(self, stretch: Stretch) -> None:
        self._first, self._last_ends = None, stretch.steps.ended[stretch.count - 1]
        self.episodes = stretch.after
        self._reader.skip(stretch)

    def _count(self, row: Row) -> None:
        """Take a row into the running episodes."""
        row.unpack()
        row.before = self.episodes_before = before = self.episodes
        if row.kind == "step":
            if self._batch.stepped_on_warning and (before.outcome == TERMINATED).any():
                self._problems.warn_once(self._batch.stepped_on_warning)
            row.moved = before.running(row.moved)
            self._first, self._last_ends = row.first, row.outcome
        elif row.kind == "automatic reset":
            row.restarted = if_any(restarted_within_step(self._first, before.outcome != 0))
        after = before.after(row)
        if row.outcome is not None:
            row.episodes_ended = int(np.count_nonzero(after.outcome != before.outcome))
        if row.kind == "end" and np.array_equal(after.outcome, before.outcome):
            row.outcome = None  # so the history knows that it can do without this row
        self.episodes, row.is_counted = after.restarted(row.restarted), True
        if row.kind in ("reset", "masked reset") and (row.seeds or self._seeds):
            for env in row.restarted_envs().tolist():
                seed = row.seeds[env] if row.seeds else None
                self._seeds[env] = self.episodes.number.item(env), seed
