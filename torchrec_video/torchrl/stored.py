"""Recovering the resets and steps of a live run from its stored transitions."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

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


def record_stored(recording: Recording, data: TensorDictBase, specs: Specs | None) -> None:
    """Each step takes its own turn, so other calls are served between them."""
    if recording.settings.render:
        raise ValueError(
            "Stored data has no env to render. Record it with a Recorder that has in_keys= "
            "in place of render=, or a Replay whose state= is a key."
        )
    data = time_last(data)
    if not data.batch_size.numel():
        return

    def follow() -> StoredAdapter:
        first, adapter = result_of(data[..., 0]), recording.adapter
        if not (isinstance(adapter, StoredAdapter) and adapter.fits(first)):
            recording.detach()
            recording.adapter = adapter = StoredAdapter(recording, specs or Specs(), first)
        return adapter

    def play(*step: Any) -> None:
        if recording.adapter is not adapter:
            raise RuntimeError("This Recorder was given an env while it recorded stored data.")
        adapter.play(*step)

    adapter = recording.turns.prepare(follow)
    with adapter.playing:  # a replay buffer's prefetching threads would mix their samples
        for step in adapter.steps(data):
            recording.record_step(play, *step, is_live=False)
        recording.turns.prepare(adapter.keep_pictures)


def time_last(data: TensorDictBase) -> TensorDictBase:
    """Move the dimension named "time" to the end. A single transition is one step."""
    if not data.ndim:
        return data.unsqueeze(0)
    time = data.names.index("time") if "time" in data.names else data.ndim - 1
    if time == data.ndim - 1:
        return data
    return data.permute(*(dim for dim in range(data.ndim) if dim != time), time)


def result_of(transition: TensorDictBase) -> TensorDictBase:
    """What the step produced. Data without "next" is a plain sequence of frames."""
    return transition.get("next", transition)


class StoredAdapter:
    """Plays batches, and remembers enough to tell whether the next one carries on.

    The bool tables here are `[all rows, time]`, on the host.
    """

    def __init__(self, recording: Recording, specs: Specs, first: TensorDictBase) -> None:
        self.playing = threading.RLock()
        self._selection = selection = Selection(first.batch_size, recording.settings.envs)
        self._source = EntrySource(recording.settings, first, len(selection))
        self._specs, self._reads = specs, EnvReads(recording)
        self._warn_once = recording.problems.warn_once
        self._last_result: list[Tensor] = []  # two rows of it
        self._done: Tensor | None = None
        self._counters: dict[str, Tensor] = {}
        self._running_rows: list[int] = []  # a few rows that the last batch left in mid-episode
        self._last_pictures: list[Tensor] = []  # of those rows
        batch = Batch(selection.rows, selection.batch_size, bounds=specs.bounds)
        self._counts_episodes = recording.settings.counts_episodes
        self.timeline = recording.follow(batch)

    def fits(self, data: TensorDictBase) -> bool:
        return data.batch_size == self._selection.batch_size

    def settle(self, is_cut: bool = True) -> None:
        """No step waits here."""

    def remove_hooks(self) -> None:
        """It has no env."""

    def steps(self, data: TensorDictBase) -> Iterator[tuple[Any, ...]]:
        """The arguments of `play` for each step."""
        steps = data.batch_size[-1]
        done = _done(data).view(-1, steps)
        pictured = "next" in data and all(s.key in data.keys(True) for s in self._source.sources)
        if "time" not in data.names and steps > 1 and self._are_envs(data, pictured):
            self._warn_once(
                f"This TensorDict of batch size {list(data.batch_size)} seems to be one step of "
                "many envs, but its last dimension is read as time. Call recorder.add(frames, "
                "reward=..., terminated=...) for each step, or stack the steps first."
            )
        real = self._real_steps(data, done, pictured)
        starts, fresh_runs = self._starts(data, done, pictured)
        starts &= real
        for first in range(0, steps, _CHUNK_STEPS):
            for t, before in enumerate(data[..., first : first + _CHUNK_STEPS].unbind(-1), first):
                yield before, pictured, fresh_runs[t], starts[:, t], real[:, t], done[:, t]
        self._remember(data, done)

    def play(
        self,
        before: TensorDictBase,
        pictured: bool,
        is_fresh_run: Tensor,
        starts: Tensor,
        real: Tensor,
        done: Tensor,
    ) -> None:
        timeline, selection = self.timeline, self._selection
        if is_fresh_run or starts.any():
            mask = self._chosen(starts) if selection.batch_size and not is_fresh_run else None
            timeline.before_reset(mask)
            pictures = self._source.pictures(before, selection, mask, False) if pictured else None
            timeline.reset(Reset(pictures, TensorDictResults(selection, before), mask))
        if not real.any():
            return
        moved, after = None if real.all() else self._chosen(real), result_of(before)
        timeline.before_step(False, False)
        ended = self._chosen(done)
        withheld = self._source.blank_rows(after, selection, ended) if ended.any() else None
        changed = changed_rows(moved, withheld)
        pictures = self._source.pictures(after, selection, changed, is_step=True)
        results = TensorDictResults(selection, after, before)
        if if_any(withheld) is not None:
            results.ended_observations = EndedObservations.TERMINAL_OR_BLANK
        self._reads.add_to_step(results)
        columns = Columns(moved=moved)
        if self._counts_episodes:
            ends = flags.ends(flags.done_flags(after), selection)
            columns = Columns(self._specs.reward(after, selection), ends, moved=moved)
        timeline.step(known_step(results, columns, Shown(pictures, withheld)))

    def keep_pictures(self) -> None:
        """A collector reuses its batch's memory."""
        if self._source.newest:
            self._source.newest.hold()

    def _are_envs(self, data: TensorDictBase, pictured: bool) -> bool:
        """Whether the entries along the last dimension lie side by side instead of following on."""
        if _sampled_slice_ends() is not None:
            return False
        counts, ids = self._table(data, "step_count"), self._table(data, _TRAJECTORY)
        if counts is not None and counts.all() and (counts == counts[:, :1]).all():
            return True
        if ids is not None and (ids[:, 1:] != ids[:, :-1]).all() and not _done(data).all():
            return True
        if not pictured:
            return False
        before, earlier = self._pictures(data[..., :2], [0, 1]), self._last_result
        self._last_result = [x.clone() for x in self._pictures(result_of(data[..., :2]), [0, 1])]
        follows_on = _same([x[1:] for x in before], [x[:1] for x in self._last_result])
        return bool(earlier) and _same(before, earlier) and not follows_on

    def _starts(self, data: TensorDictBase, done: Tensor, pictured: bool) -> tuple[Tensor, Tensor]:
        """Where episodes start, and the steps before which the whole batch was reset by hand."""
        was_done = _shifted(done, self._done)
        breaks = torch.zeros_like(done)
        if (is_init := self._table(data, "is_init")) is not None:
            breaks |= is_init.bool()
        for name, (now, then) in (tables := self._counter_tables(data)).items():
            breaks |= now != _shifted(then, self._counters.get(name, now[:, 0]))
        slice_ends = _sampled_slice_ends()
        if slice_ends is not None and slice_ends.numel() == done.numel():
            breaks |= _shifted(slice_ends.view(done.shape).cpu(), None)
        # Augmented pixels do not follow on, so they are asked only where no id or count can tell.
        is_told = slice_ends is not None or "steps" in tables
        jumps = self._jumps(data, done) if pictured and data.ndim == 1 and not is_told else None
        if jumps is not None:
            breaks |= jumps
        fresh_runs = (breaks | was_done).all(0) & (breaks & ~was_done).any(0)
        if self._done is None or slice_ends is not None:
            fresh_runs[0] = True
        elif (
            pictured
            and not (fresh_runs[0] or is_told)
            and (jumps is not None or "trajectory" not in self._counters)
        ):
            fresh_runs[0] = not self._running_rows or not _same(
                self._last_pictures, self._pictures(data[..., 0], self._running_rows)
            )
        return breaks | was_done, fresh_runs

    def _jumps(self, data: TensorDictBase, done: Tensor) -> Tensor | None:
        """Where a step of flat data does not start from the picture that the last one produced.

        `None` means that most steps jump, as in n-step or augmented data, so this tells nothing.
        """
        jumps = torch.zeros_like(done)
        for first in range(0, len(data) - 1, _CHUNK_STEPS):
            chunk = data[first : first + _CHUNK_STEPS + 1]
            pairs = zip(
                self._pictures(chunk[1:]), self._pictures(result_of(chunk[:-1])), strict=True
            )
            for now, then in pairs:
                jumps[0, first + 1 : first + len(chunk)] |= (
                    _differs(now, then).flatten(1).any(1).cpu()
                )
        jumps &= ~_shifted(done, None)
        return jumps if 2 * jumps.sum() < len(data) else None

    def _real_steps(self, data: TensorDictBase, done: Tensor, pictured: bool) -> Tensor:
        """False where a row only pads the batch."""
        if (mask := self._table(data, ("collector", "mask"))) is not None:
            return mask.bool()
        real = torch.ones_like(done)
        if not pictured or len(done) == 1:
            return real
        # rollout(break_when_all_done=True) repeats a finished row's last transition to the end.
        last = done.shape[1] - 1
        tail = done.flip(1).long().cumprod(1).sum(1).tolist()
        for row in (row for row, length in enumerate(tail) if length > 1):
            final = self._transition(data, row, last)
            times = range(last + 1 - tail[row], last + 1)
            ended = next(t for t in times if _same(final, self._transition(data, row, t)))
            real[row, ended + 1 :] = False
        return real | ~real.any(0)

    def _remember(self, data: TensorDictBase, done: Tensor) -> None:
        self._done = done[:, -1].clone()
        self._counters = {
            name: then[:, -1].clone() for name, (_, then) in self._counter_tables(data).items()
        }
        self._running_rows = self._done.logical_not().nonzero().flatten()[:_COMPARED_ROWS].tolist()
        if self._running_rows:
            pictures = self._pictures(result_of(data[..., -1]), self._running_rows)
            self._last_pictures = [picture.clone() for picture in pictures]

    def _counter_tables(self, data: TensorDictBase) -> dict[str, tuple[Tensor, Tensor]]:
        """Entries that carry on from step to step: their values before and after each."""
        tables = {
            "trajectory": (self._table(data, _TRAJECTORY),) * 2,
            "steps": (self._table(data, "step_count"), self._table(data, ("next", "step_count"))),
        }
        return {
            name: (now, then)
            for name, (now, then) in tables.items()
            if now is not None and then is not None
        }

    def _table(self, data: TensorDictBase, key: str | tuple[str, ...]) -> Tensor | None:
        values = flags.scalar(data, key, Selection(data.batch_size))
        return None if values is None else values.view(-1, data.batch_size[-1]).cpu()

    def _chosen(self, column: Tensor) -> Column:
        return self._selection.of_column(column.numpy())

    def _pictures(self, step: TensorDictBase, rows: list[int] | None = None) -> list[Tensor]:
        return self._source.read(step, Selection(step.batch_size, rows))

    def _transition(self, data: TensorDictBase, row: int, t: int) -> list[Tensor]:
        step = data[..., t]
        return self._pictures(step, [row]) + self._pictures(result_of(step), [row])


def _done(data: TensorDictBase) -> Tensor:
    """For each transition of the flattened batch, on the host."""
    ended = flags.ended_envs(result_of(data))
    blank = np.zeros(data.batch_size.numel(), bool)
    return torch.as_tensor(blank if ended is None else ended, device="cpu")


def _shifted(table: Tensor, first: Tensor | None) -> Tensor:
    """Each step's predecessor, with `first` before the first."""
    column = torch.zeros_like(table[:, 0]) if first is None else first
    return torch.cat([column.unsqueeze(1), table[:, :-1]], 1)


def _differs(first: Tensor, second: Tensor) -> Tensor:
    differs = first != second
    return differs & ~first.isnan() if first.is_floating_point() else differs


def _same(first: list[Tensor], second: list[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(a.shape == b.shape and not _differs(a, b).any() for a, b in pairs)


def _sampled_slice_ends() -> Tensor | None:
    """A script may have TensorDicts and no TorchRL, and then it has no replay buffer either."""
    if "torchrl" not in sys.modules:
        return None
    from torchrec_video.torchrl.internals import sampled_slice_ends

    return sampled_slice_ends()
