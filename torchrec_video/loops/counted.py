"""Counting the steps and episodes of an env that has no clips, at a few microseconds a step."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.loops.outcomes import Outcomes
from torchrec_video.loops.simulator import ResetMode, Simulator
from torchrec_video.recording import Recording
from torchrec_video.steps.step import Batch, Columns, Ends, Reset, Restarts
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.timeline import Timeline

_MAX_WAITING = 250
_SECONDS_OF_WAITING = 1.0
_RESTARTS: dict[ResetMode, Restarts] = {
    "when told": Restarts.AS_MARKED,  # a reset that follows an end joins its step
    "next step": Restarts.NEXT_STEP,
    "same step": Restarts.SAME_STEP,
}


class _Step(NamedTuple):
    """Copies of one step's columns."""

    reward: Column | None
    terminated: Column | None
    truncated: Column | None
    total: Column | None


class _Reset(NamedTuple):
    mask: Column | None  # `None` is all envs


class CountedEnv:
    """Takes an env's calls as `WrappedEnv` does, and passes them to the timeline many at once."""

    def __init__(self, env: Callable[[], object], recording: Recording) -> None:
        """Follow the env that `env` gives, which may be a weak reference."""
        self._simulator = Simulator(env)
        self._outcomes = Outcomes(self._simulator)
        self._recording = recording
        self._count = math.prod(self._simulator.size)
        self._waiting: collections.deque[_Step | _Reset] = collections.deque()
        self._due = 0.0
        self._timeline: Timeline = recording.turns.prepare(self._follow)

    def before_reset(self, args: Sequence[object], options: Mapping[str, object]) -> Column | None:
        """Return the envs that this call resets, or `None` for all."""
        if not self._simulator.size:
            return None
        return self._simulator.reset_mask(self._simulator.reset_arguments(args, options))

    def reset(self, result: object, mask: Column | None) -> None:
        if not self._outcomes.game_goes_on(mask):
            self._waiting.append(_Reset(mask))

    def before_step(self) -> None:
        """Do nothing, as nothing is read of the env itself."""

    def step(self, result: object, action: object) -> None:
        reward, (terminated, truncated, _), _, total, _ = self._outcomes.read(result).columns
        self._waiting.append(_Step(_copy(reward), _copy(terminated), _copy(truncated), total))
        if len(self._waiting) >= _MAX_WAITING or time.monotonic() > self._due:
            self._recording.turns.record(self.settle, False)

    def settle(self, is_cut: bool) -> None:
        """Pass on all that waits. This runs in a turn, on any thread."""
        self._due = time.monotonic() + _SECONDS_OF_WAITING
        steps: list[_Step] = []
        restarted: dict[int, np.ndarray] = {}  # by the place of the step that they follow
        for _ in range(len(self._waiting)):
            item = self._waiting.popleft()
            if isinstance(item, _Step):
                steps.append(item)
                continue
            mask = np.ones(self._count, bool) if item.mask is None else _on_host(item.mask)
            if self._outcomes.mode == "when told" and steps and _have_ended(mask, steps[-1]):
                restarted[len(steps) - 1] = mask | restarted.get(len(steps) - 1, False)
                continue
            self._count_steps(steps, restarted)
            steps, restarted = [], {}
            self._timeline.before_reset(mask)
            self._timeline.reset(Reset(None, None, None if item.mask is None else mask))
        self._count_steps(steps, restarted)

    def remove_hooks(self) -> None:
        """Do nothing, as it has none."""

    def _follow(self) -> Timeline:
        recording = self._recording
        recording.problems.warn_once(self._outcomes.warning)
        recording.turns.avoids_openmp = True
        recording.detach()
        timeline = recording.follow(Batch(range(self._count), self._simulator.size))
        timeline.reset(Reset(None, None))
        recording.adapter = self
        return timeline

    def _count_steps(self, steps: list[_Step], restarted: Mapping[int, np.ndarray]) -> None:
        if not steps:
            return
        rewards, terminated, truncated, totals = zip(*steps, strict=True)
        restarts = _RESTARTS[self._outcomes.mode]
        first = None
        if restarts is Restarts.AS_MARKED:
            first = self._stacked([restarted.get(at) for at in range(len(steps))], False)
        ends = Ends(self._stacked(terminated, False), self._stacked(truncated, False))
        total = None if totals[0] is None else self._stacked(totals, np.nan)
        self._timeline.count(Columns(self._stacked(rewards, 0.0), ends, first, total), restarts)

    def _stacked(self, columns: Sequence[Column | None], missing: float) -> np.ndarray:
        """Return `[steps, envs]`, of the type of the value for a `missing` column."""
        stacked = np.full((len(columns), self._count), missing)
        for at, column in enumerate(columns):
            if column is not None:
                stacked[at] = _on_host(column)
        return stacked


def _copy(column: Column | None) -> Column | None:
    if isinstance(column, Tensor):
        return column.clone()
    return None if column is None else column.copy()


def _on_host(column: Column) -> np.ndarray:
    if type(column) is np.ndarray:
        return column
    assert isinstance(column, Tensor)
    return (column.float() if column.dtype.itemsize == 2 else column).numpy(force=True)


def _have_ended(envs: np.ndarray, step: _Step) -> bool:
    running = envs
    for flags in (step.terminated, step.truncated):
        if flags is not None:
            running = running & (_on_host(flags) == 0)
    return not running.any()
