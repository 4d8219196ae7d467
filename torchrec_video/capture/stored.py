"""Recovering the resets and steps of a live run from its stored transitions."""

from __future__ import annotations

from collections.abc import Callable

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.capture import signals
from torchrec_video.capture.selection import Selection
from torchrec_video.capture.sources import get_entries
from torchrec_video.capture.timeline import Timeline

_CHUNK_STEPS = 64
_WITNESS_ROWS = 4
_TRAJECTORY = "collector", "traj_ids"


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


class Replay:
    """Plays batches into a timeline, and remembers enough to tell whether the next one carries on.

    The bool tables here are `[all rows, time]`, on the host.
    """

    def __init__(self, timeline: Timeline, after_step: Callable[[], None]) -> None:
        self._after_step = after_step
        self._timeline = timeline
        timeline.may_withhold = True
        self._everyone = Selection(timeline.selection.batch_size)
        self._done: Tensor | None = None
        self._counters: dict[str, Tensor] = {}
        self._witnesses: list[int] = []
        self._witnessed: list[Tensor] = []

    def play(self, data: TensorDictBase) -> None:
        timeline, chosen = self._timeline, self._timeline.selection
        steps = data.batch_size[-1]
        every_step = Selection(data.batch_size)
        outcome = signals.outcomes(signals.done_flags(result_of(data)), every_step)
        done = self._blank(steps) if outcome is None else (outcome > 0).view(-1, steps).cpu()
        pictured = "next" in data and all(s.key in data.keys(True) for s in timeline.feed.sources)
        real = self._real_steps(data, done, pictured)
        starts, fresh_runs = self._starts(data, done, pictured)
        starts &= real

        for first in range(0, steps, _CHUNK_STEPS):
            for t, before in enumerate(data[..., first : first + _CHUNK_STEPS].unbind(-1), first):
                if fresh_runs[t] or starts[:, t].any():
                    is_masked = chosen.batch_size and not fresh_runs[t]
                    mask = self._chosen(starts[:, t]) if is_masked else None
                    timeline.before_reset(mask, whole_batch=mask is None)
                    timeline.reset(before, mask, mask is None, pictured)
                if real[:, t].any():
                    stepped = None if real[:, t].all() else self._chosen(real[:, t])
                    after = result_of(before)
                    timeline.before_step(stepped is not None)
                    timeline.step(before, after, chosen, stepped, self._withheld(after, done[:, t]))
                    self._after_step()
        self._remember(data, done)

    def _starts(self, data: TensorDictBase, done: Tensor, pictured: bool) -> tuple[Tensor, Tensor]:
        """Where episodes start, and the steps before which the whole batch was reset by hand."""
        was_done = _shifted(done, self._done)
        breaks = torch.zeros_like(done)
        if (is_init := self._table(data, "is_init")) is not None:
            breaks |= is_init.bool()
        for name, (now, then) in self._counter_tables(data).items():
            breaks |= now != _shifted(then, self._counters.get(name, now[:, 0]))
        jumps = self._jumps(data, done) if pictured and data.ndim == 1 else None
        if jumps is not None:
            breaks |= jumps
        fresh_runs = (breaks | was_done).all(0) & (breaks & ~was_done).any(0)
        if self._done is None:
            fresh_runs[0] = True
        elif (
            pictured
            and not fresh_runs[0]
            and (jumps is not None or "trajectory" not in self._counters)
        ):
            fresh_runs[0] = not self._witnesses or not _same(
                self._witnessed, self._pictures(data[..., 0], self._witnesses)
            )
        return breaks | was_done, fresh_runs

    def _jumps(self, data: TensorDictBase, done: Tensor) -> Tensor | None:
        """Where a step of flat data does not start from the picture that the last one produced.

        A replay buffer marks the ends of its slices only after its transforms have run. `None`
        means that most steps jump, as in n-step or augmented data, so the pictures tell nothing.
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

    def _withheld(self, after: TensorDictBase, done: Tensor) -> Tensor | None:
        """The terminal pictures that an auto-resetting env replaced with zeros, -1 or NaN."""
        ended = self._chosen(done)
        if not ended.any():
            return None
        rows = ended.nonzero().flatten()
        chosen = self._timeline.selection.rows
        blank = torch.ones_like(rows, dtype=torch.bool)
        for views in self._pictures(after, [chosen[row] for row in rows.tolist()]):
            values = views.flatten(1).float().nan_to_num()
            filler = 0 if views.is_floating_point() else values.narrow(1, 0, 1).clamp(-1, 0)
            blank &= (values == filler).all(1).cpu()
        return ended.index_put((rows,), blank)

    def _remember(self, data: TensorDictBase, done: Tensor) -> None:
        self._done = done[:, -1].clone()
        self._counters = {
            name: then[:, -1].clone() for name, (_, then) in self._counter_tables(data).items()
        }
        self._witnesses = self._done.logical_not().nonzero().flatten()[:_WITNESS_ROWS].tolist()
        if self._witnesses:
            pictures = self._pictures(result_of(data[..., -1]), self._witnesses)
            self._witnessed = [picture.clone() for picture in pictures]
        # A collector reuses the batch's memory.
        self._timeline.feed.secure()
        self._timeline.forget_last_step()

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
        values = signals.scalar(data, key, Selection(data.batch_size))
        return None if values is None else values.view(-1, data.batch_size[-1]).cpu()

    def _blank(self, steps: int) -> Tensor:
        return torch.zeros(len(self._everyone), steps, dtype=torch.bool, device="cpu")

    def _chosen(self, column: Tensor) -> Tensor:
        return self._timeline.selection(column.reshape(self._everyone.batch_size))

    def _pictures(self, step: TensorDictBase, rows: list[int] | None = None) -> list[Tensor]:
        sources, selection = self._timeline.feed.sources, Selection(step.batch_size, rows)
        pairs = zip(sources, get_entries(sources, step), strict=True)
        return [source.read(entry, selection) for source, entry in pairs]

    def _transition(self, data: TensorDictBase, row: int, t: int) -> list[Tensor]:
        step = data[..., t]
        return self._pictures(step, [row]) + self._pictures(result_of(step), [row])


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
