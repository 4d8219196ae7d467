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

_MAX_WAITING = 1000
_SECONDS_OF_WAITING = 1.0
_PLAIN_NUMBERS = float, int, np.number
_RESTARTS: dict[ResetMode, Restarts] = {
    "when told": Restarts.AS_MARKED,  # a reset that follows an end joins its step
    "next step": Restarts.NEXT_STEP,
    "same step": Restarts.SAME_STEP,
}


class _Step(NamedTuple):
    """Copies of the columns of a step that may end an episode."""

    reward: Column | None
    terminated: Column | None
    truncated: Column | None
    total: Column | None


_Reward = list[float]  # of a step that ends none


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
        self._waiting: collections.deque[_Reward | _Step | _Reset] = collections.deque()
        self._due = 0.0
        is_plain = self._outcomes.has_plain_steps
        self._shape = self._simulator.size if is_plain else None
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
        if (rewards := _rewards_if_no_end(result, self._shape)) is not None:
            self._waiting.append(rewards)
        else:
            reward, (terminated, truncated, _), _, total, _ = self._outcomes.read(result).columns
            self._waiting.append(_Step(_copy(reward), _copy(terminated), _copy(truncated), total))
        if len(self._waiting) >= _MAX_WAITING or time.monotonic() > self._due:
            self._recording.turns.record(self.settle, False)
            self._recording.look_for_request()

    def settle(self, is_cut: bool) -> None:
        """Pass on all that waits. This runs in a turn, on any thread."""
        self._due = time.monotonic() + _SECONDS_OF_WAITING
        steps = _Steps(self._count)
        for _ in range(len(self._waiting)):
            item = self._waiting.popleft()
            if not isinstance(item, _Reset):
                steps.add(item)
                continue
            mask = np.ones(self._count, bool) if item.mask is None else _on_host(item.mask)
            if self._outcomes.mode == "when told" and steps.restart_ended(mask):
                continue
            self._count_steps(steps)
            steps = _Steps(self._count)
            self._timeline.before_reset(mask)
            self._timeline.reset(Reset(None, None, None if item.mask is None else mask))
        self._count_steps(steps)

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

    def _count_steps(self, steps: _Steps) -> None:
        if steps.count:
            restarts = _RESTARTS[self._outcomes.mode]
            self._timeline.count(steps.columns(restarts is Restarts.AS_MARKED), restarts)


class _Steps:
    """Gathers steps into columns of `[steps, envs]`."""

    def __init__(self, envs: int) -> None:
        self._envs = envs
        self._rewards: list[_Reward] = []
        self._ends: dict[int, _Step] = {}  # these and the next are by the step's place
        self._restarted: dict[int, np.ndarray] = {}

    @property
    def count(self) -> int:
        return len(self._rewards)

    def add(self, step: _Reward | _Step) -> None:
        if isinstance(step, _Step):
            self._ends[self.count] = step
            step = [0.0] * self._envs if step.reward is None else step.reward.tolist()
        self._rewards.append(step)

    def restart_ended(self, envs: np.ndarray) -> bool:
        """Mark these envs as restarted by the newest step and say so, if it has ended them all."""
        newest, running = self.count - 1, envs
        if (step := self._ends.get(newest)) is None:
            return False
        for flags in (step.terminated, step.truncated):
            if flags is not None:
                running = running & (_on_host(flags) == 0)
        if not running.any():
            self._restarted[newest] = envs | self._restarted.get(newest, False)
        return not running.any()

    def columns(self, has_first: bool) -> Columns:
        ends = self._ends.items()
        terminated = self._stacked({at: step.terminated for at, step in ends}, False)
        truncated = self._stacked({at: step.truncated for at, step in ends}, False)
        totals = {at: step.total for at, step in ends if step.total is not None}
        return Columns(
            reward=np.array(self._rewards, float),
            ends=Ends(terminated, truncated),
            first=self._stacked(self._restarted, False) if has_first else None,
            total=self._stacked(totals, np.nan) if totals else None,
        )

    def _stacked(self, columns: Mapping[int, Column | None], missing: float) -> np.ndarray:
        """Return some steps' columns among all, in the type of the value for a `missing` one."""
        stacked = np.full((self.count, self._envs), missing)
        for at, column in columns.items():
            if column is not None:
                stacked[at] = _on_host(column)
        return stacked


def _rewards_if_no_end(result: object, shape: tuple[int, ...] | None) -> _Reward | None:
    """Read the commonest step in a tenth of the time: NumPy's or Python's numbers, and no flag."""
    if type(result) is not tuple or len(result) not in (4, 5):
        return None
    for flag in result[2:-1]:
        is_false = flag is False or flag is np.False_
        if not (is_false or (type(flag) is np.ndarray and not np.count_nonzero(flag))):
            return None
    reward = result[1]
    if type(reward) is np.ndarray and shape and reward.shape == shape:
        return reward.tolist()
    return [float(reward)] if shape == () and isinstance(reward, _PLAIN_NUMBERS) else None


def _copy(column: Column | None) -> Column | None:
    if isinstance(column, Tensor):
        return column.clone()
    return None if column is None else column.copy()


def _on_host(column: Column) -> np.ndarray:
    if type(column) is np.ndarray:
        return column
    assert isinstance(column, Tensor)
    return (column.float() if column.dtype.itemsize == 2 else column).numpy(force=True)
