"""Recovering the resets and steps of a live run from its stored transitions."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.compose.camera import Key
from torchrec_video.loops.env_reads import EnvReads
from torchrec_video.recording import Recording
from torchrec_video.steps.masks import if_any
from torchrec_video.steps.results import EndedObservations
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Batch, Columns, Reset, Shown, known_step
from torchrec_video.threads.host_copy import Column
from torchrec_video.torchrl import flags
from torchrec_video.torchrl.results import TensorDictResults
from torchrec_video.torchrl.tensordicts import (
    EntrySource,
    Specs,
    changed_rows,
)

_CHUNK_STEPS = 64
_COMPARED_ROWS = 4
_TRAJECTORY = "collector", "traj_ids"


class StoredStep(NamedTuple):
    """One step of stored data. Each mask is bool `[all rows]`, on the host."""

    transition: TensorDictBase
    has_first_pictures: bool  # the data has the pictures from before each step, too
    follows_full_reset: bool  # the whole batch was reset by hand before it
    starts: Tensor  # the rows that begin an episode
    real: Tensor  # the rows that are no padding
    done: Tensor


class _Counter(NamedTuple):
    """An entry that carries on from step to step, as tables of `[all rows, time]`."""

    before: Tensor
    after: Tensor


def record_stored(recording: Recording, data: TensorDictBase, specs: Specs | None) -> None:
    """Record stored steps. Each takes its own turn, so other calls are served between them."""
    if recording.settings.render:
        raise ValueError(
            "Stored data has no env to render. Record it with a Recorder that has in_keys= "
            "in place of render=, or a Replay whose state= is a key."
        )
    data = time_last(data)
    if not data.batch_size.numel():
        return

    def follow() -> StoredAdapter:
        first = result_of(data[..., 0])
        adapter = recording.adapter
        if not (isinstance(adapter, StoredAdapter) and adapter.fits(first)):
            recording.detach()
            recording.adapter = adapter = StoredAdapter(recording, specs or Specs(), first)
        return adapter

    def play(step: StoredStep) -> None:
        if recording.adapter is not adapter:
            raise RuntimeError("This Recorder was given an env while it recorded stored data.")
        adapter.play(step)

    adapter = recording.turns.prepare(follow)
    with adapter.playing:  # a replay buffer's prefetching threads would mix their samples
        for step in adapter.steps(data):
            recording.record_step(play, step, is_live=False)
        recording.turns.prepare(adapter.keep_pictures)


def time_last(data: TensorDictBase) -> TensorDictBase:
    """Move the dimension named "time" to the end. A single transition is one step."""
    if not data.ndim:
        return data.unsqueeze(0)
    if "time" not in data.names[:-1]:
        return data
    time = data.names.index("time")
    return data.permute(*(dim for dim in range(data.ndim) if dim != time), time)


def result_of(transition: TensorDictBase) -> TensorDictBase:
    """Return what the step produced. Data without "next" is a plain sequence of frames."""
    return transition.get("next", transition)


class StoredAdapter:
    """The adapter for stored batches. It remembers enough to tell whether the next one carries on.

    A table here is `[all rows, time]`, on the host.
    """

    def __init__(self, recording: Recording, specs: Specs, first: TensorDictBase) -> None:
        self.playing = threading.RLock()
        self._selection = selection = Selection(first.batch_size, recording.settings.envs)
        self._source = EntrySource(recording.settings, first, len(selection))
        self._specs = specs
        self._reads = EnvReads(recording)
        self._warn_once = recording.problems.warn_once
        self._last_result: list[Tensor] = []  # two pictures that the last batch produced
        self._done: Tensor | None = None  # each row's flag at the end of the last batch, if any
        self._counters: dict[str, Tensor] = {}  # their values at the end of the last batch
        self._running_rows: list[int] = []  # a few rows that the last batch left in mid-episode
        self._last_pictures: list[Tensor] = []  # of those rows
        batch = Batch(selection.rows, selection.batch_size, bounds=specs.bounds)
        self._counts_episodes = recording.settings.counts_episodes
        self.timeline = recording.follow(batch)

    def fits(self, data: TensorDictBase) -> bool:
        return data.batch_size == self._selection.batch_size

    def settle(self, is_cut: bool = True) -> None:
        """Do nothing, as no step waits here."""

    def remove_hooks(self) -> None:
        """Do nothing, as there is no env."""

    def steps(self, data: TensorDictBase) -> Iterator[StoredStep]:
        """Yield each step of a batch for `play`, and then remember how the batch ended."""
        length = data.batch_size[-1]
        done = _done(data).view(-1, length)
        has_first_pictures = "next" in data and all(
            source.key in data.keys(True) for source in self._source.sources
        )
        may_be_envs = "time" not in data.names and length > 1
        if may_be_envs and self._seems_one_step(data, has_first_pictures):
            self._warn_once(
                f"This TensorDict of batch size {list(data.batch_size)} seems to be one step of "
                "many envs, but its last dimension is read as time. Call recorder.add(frames, "
                "reward=..., terminated=...) for each step, or stack the steps first."
            )
        real = self._real_steps(data, done, has_first_pictures)
        starts, full_resets = self._starts(data, done, has_first_pictures)
        starts &= real
        for first in range(0, length, _CHUNK_STEPS):
            transitions = data[..., first : first + _CHUNK_STEPS].unbind(-1)
            for time, transition in enumerate(transitions, first):
                yield StoredStep(
                    transition,
                    has_first_pictures,
                    follows_full_reset=bool(full_resets[time]),
                    starts=starts[:, time],
                    real=real[:, time],
                    done=done[:, time],
                )
        self._remember(data, done)

    def play(self, step: StoredStep) -> None:
        """Give the timeline the step, after any reset that came before it."""
        if step.follows_full_reset or step.starts.any():
            self._play_reset(step)
        if step.real.any():
            self._play_step(step)

    def _play_reset(self, step: StoredStep) -> None:
        selection = self._selection
        mask = None
        if selection.batch_size and not step.follows_full_reset:
            mask = self._chosen(step.starts)
        self.timeline.before_reset(mask)
        pictures = None
        if step.has_first_pictures:
            pictures = self._source.pictures(step.transition, selection, mask, is_step=False)
        self.timeline.reset(Reset(pictures, TensorDictResults(selection, step.transition), mask))

    def _play_step(self, step: StoredStep) -> None:
        selection = self._selection
        after = result_of(step.transition)
        moved = None
        if not step.real.all():
            moved = self._chosen(step.real)
        self.timeline.before_step(is_partial=False, may_withhold=False)
        ended = self._chosen(step.done)
        withheld = None
        if ended.any():
            withheld = self._source.blank_rows(after, selection, ended)
        changed = changed_rows(moved, withheld)
        pictures = self._source.pictures(after, selection, changed, is_step=True)
        results = TensorDictResults(selection, after, step.transition)
        if if_any(withheld) is not None:
            results.ended_observations = EndedObservations.TERMINAL_OR_BLANK
        self._reads.add_to_step(results)
        columns = Columns(moved=moved)
        if self._counts_episodes:
            ends = flags.ends(flags.done_flags(after), selection)
            columns = Columns(self._specs.reward(after, selection), ends, moved=moved)
        self.timeline.step(known_step(results, columns, Shown(pictures, withheld)))

    def keep_pictures(self) -> None:
        """Copy the newest pictures, as a collector reuses its batch's memory."""
        if self._source.newest:
            self._source.newest.hold()

    def _seems_one_step(self, data: TensorDictBase, has_first_pictures: bool) -> bool:
        """Say whether the last dimension seems to count envs, and not steps that follow on."""
        if _sampled_slice_ends() is not None:
            return False
        counts = self._table(data, "step_count")
        if counts is not None and counts.all() and (counts == counts[:, :1]).all():
            return True
        ids = self._table(data, _TRAJECTORY)
        if ids is not None and (ids[:, 1:] != ids[:, :-1]).all() and not _done(data).all():
            return True
        if not has_first_pictures:
            return False
        # Two envs each carry on from the last batch. Of two steps, the second follows the first.
        before = self._pictures(data[..., :2], [0, 1])
        after = self._pictures(result_of(data[..., :2]), [0, 1])
        last_result = self._last_result
        self._last_result = [views.clone() for views in after]
        if _same([views[1:] for views in before], [views[:1] for views in after]):
            return False
        return bool(last_result) and _same(before, last_result)

    def _starts(
        self, data: TensorDictBase, done: Tensor, has_first_pictures: bool
    ) -> tuple[Tensor, Tensor]:
        """Return a table of where episodes start, and which steps follow a reset of all by hand."""
        breaks = torch.zeros_like(done)  # where a step does not carry on from the one before
        if (is_init := self._table(data, "is_init")) is not None:
            breaks |= is_init.bool()
        counters = self._counter_tables(data)
        for name, counter in counters.items():
            last_value = self._counters.get(name, counter.before[:, 0])
            breaks |= counter.before != _shifted(counter.after, last_value)
        slice_ends = _sampled_slice_ends()
        is_sampled = slice_ends is not None
        if slice_ends is not None and slice_ends.numel() == done.numel():
            breaks |= _shifted(slice_ends.view(done.shape).cpu(), None)

        # Augmented pixels do not follow on, so they are asked only where no id or count can tell.
        asks_pictures = has_first_pictures and not is_sampled and "steps" not in counters
        jumps = None
        if asks_pictures and data.ndim == 1:
            jumps = self._jumps(data, done)
        if jumps is not None:
            breaks |= jumps
        elif "trajectory" in self._counters:
            asks_pictures = False

        was_done = _shifted(done, self._done)
        starts = breaks | was_done
        full_resets = starts.all(0) & (breaks & ~was_done).any(0)
        is_first_batch = self._done is None
        if is_first_batch or is_sampled:
            full_resets[0] = True
        elif asks_pictures and not full_resets[0]:
            full_resets[0] = not self._carries_on(data)
        return starts, full_resets

    def _carries_on(self, data: TensorDictBase) -> bool:
        """Say whether the rows that the last batch left running begin with its last pictures."""
        if not self._running_rows:
            return False
        return _same(self._last_pictures, self._pictures(data[..., 0], self._running_rows))

    def _jumps(self, data: TensorDictBase, done: Tensor) -> Tensor | None:
        """Return where a step of flat data does not start from the last one's picture.

        `None` means that most steps jump, as in n-step or augmented data, so this tells nothing.
        """
        jumps = torch.zeros_like(done)
        for first in range(0, len(data) - 1, _CHUNK_STEPS):
            chunk = data[first : first + _CHUNK_STEPS + 1]
            begun_with = self._pictures(chunk[1:])
            produced = self._pictures(result_of(chunk[:-1]))
            for now, then in zip(begun_with, produced, strict=True):
                differs = _differs(now, then).flatten(1).any(1).cpu()
                jumps[0, first + 1 : first + len(chunk)] |= differs
        jumps &= ~_shifted(done, None)
        if 2 * jumps.sum() >= len(data):
            return None
        return jumps

    def _real_steps(self, data: TensorDictBase, done: Tensor, has_first_pictures: bool) -> Tensor:
        """Return a table that is false where a row only pads the batch."""
        if (mask := self._table(data, ("collector", "mask"))) is not None:
            return mask.bool()
        real = torch.ones_like(done)
        if not has_first_pictures or len(done) == 1:
            return real
        # rollout(break_when_all_done=True) repeats a finished row's last transition to the end.
        length = done.shape[1]
        trailing_done_counts = done.flip(1).long().cumprod(1).sum(1).tolist()
        for row, count in enumerate(trailing_done_counts):
            if count <= 1:
                continue
            final = self._both_pictures(data, row, length - 1)
            times = range(length - count, length)
            ended = next(t for t in times if _same(final, self._both_pictures(data, row, t)))
            real[row, ended + 1 :] = False
        return real | ~real.any(0)

    def _remember(self, data: TensorDictBase, done: Tensor) -> None:
        """Keep what tells whether the next batch carries on from this one."""
        self._done = done[:, -1].clone()
        counters = self._counter_tables(data)
        self._counters = {name: counter.after[:, -1].clone() for name, counter in counters.items()}
        self._running_rows = self._done.logical_not().nonzero().flatten()[:_COMPARED_ROWS].tolist()
        if self._running_rows:
            pictures = self._pictures(result_of(data[..., -1]), self._running_rows)
            self._last_pictures = [picture.clone() for picture in pictures]

    def _counter_tables(self, data: TensorDictBase) -> dict[str, _Counter]:
        """Return the trajectory ids and the step counts, as far as the data has them."""
        counters = {}
        if (ids := self._table(data, _TRAJECTORY)) is not None:
            counters["trajectory"] = _Counter(ids, ids)
        before = self._table(data, "step_count")
        after = self._table(data, ("next", "step_count"))
        if before is not None and after is not None:
            counters["steps"] = _Counter(before, after)
        return counters

    def _table(self, data: TensorDictBase, key: Key) -> Tensor | None:
        """Return an entry as a table, if the data has it."""
        values = flags.scalar(data, key, Selection(data.batch_size))
        if values is None:
            return None
        return values.view(-1, data.batch_size[-1]).cpu()

    def _chosen(self, column: Tensor) -> Column:
        return self._selection.of_column(column.numpy())

    def _pictures(self, step: TensorDictBase, rows: list[int] | None = None) -> list[Tensor]:
        return self._source.read(step, Selection(step.batch_size, rows))

    def _both_pictures(self, data: TensorDictBase, row: int, time: int) -> list[Tensor]:
        """Return one row's pictures from before a step and after it."""
        step = data[..., time]
        return self._pictures(step, [row]) + self._pictures(result_of(step), [row])


def _done(data: TensorDictBase) -> Tensor:
    """Return whether each transition of the flattened batch ends an episode, on the host."""
    ended = flags.ended_envs(result_of(data))
    if ended is None:
        ended = np.zeros(data.batch_size.numel(), bool)
    return torch.as_tensor(ended, device="cpu")


def _shifted(table: Tensor, first: Tensor | None) -> Tensor:
    """Return each step's predecessor. The first step gets `first`, or else zeros."""
    if first is None:
        first = torch.zeros_like(table[:, 0])
    return torch.cat([first.unsqueeze(1), table[:, :-1]], 1)


def _differs(first: Tensor, second: Tensor) -> Tensor:
    """Return where the values differ. A NaN in `first` matches anything."""
    differs = first != second
    if first.is_floating_point():
        return differs & ~first.isnan()
    return differs


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a.shape == b.shape and not _differs(a, b).any() for a, b in pairs)


def _sampled_slice_ends() -> Tensor | None:
    """Return where a replay buffer's slices end, if one is sampling.

    A script may have TensorDicts and no TorchRL, and then it has no replay buffer either.
    """
    if "torchrl" not in sys.modules:
        return None
    from torchrec_video.torchrl.internals import sampled_slice_ends

    return sampled_slice_ends()
