"""A watched step with terms, five causes and the states before resets, against a ring by hand."""

import itertools
import tempfile
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Row, seconds
from benchmarks.watched import BEFORE, ONE_END_IN, ROLLOUT, Step, against_the_first, some_steps
from torchrec_video import Event, Recorder, Replay
from torchrec_video.bench.timing import interleave

CAUSES = [f"cause_{index}" for index in range(5)]
REWARD_TERMS = 14  # as in mjlab's velocity task


class ContactSensor:
    def __init__(self, envs: int) -> None:
        self.data = SimpleNamespace(force=torch.rand(envs, 4, 3))


class Robots:
    """It has mjlab's managers and resets within the step, and its steps cost nothing."""

    auto_reset, step_dt = True, 0.02

    def __init__(self, envs: int) -> None:
        self.num_envs, self.qpos, self.command = envs, torch.rand(envs, 19), torch.rand(envs, 3)
        self.scene = SimpleNamespace(sensors={"feet": ContactSensor(envs)})
        terms = torch.rand(envs, REWARD_TERMS)
        self.reward_buf = terms.sum(1) * self.step_dt
        self.reward_manager = SimpleNamespace(
            active_terms=[f"term_{index}" for index in range(REWARD_TERMS)], _step_reward=terms
        )
        self.command_manager = SimpleNamespace(
            active_terms=["twist"], get_command=lambda name: self.command
        )
        self.termination_manager = SimpleNamespace(
            active_terms=CAUSES,
            get_term=lambda name: self.causes[name],
            get_term_cfg=lambda name: SimpleNamespace(time_out=False),
        )
        kinds = torch.arange(envs) % len(CAUSES)
        self.steps = itertools.cycle(
            [
                (step, {x: step.terminated & (kinds == n) for n, x in enumerate(CAUSES)})
                for step in some_steps(self.qpos)
            ]
        )

    def _reset_idx(self, envs: Any) -> None:
        pass

    def reset(self) -> tuple[torch.Tensor, dict[str, Any]]:
        return self.qpos, {}

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        step, self.causes = next(self.steps)
        self._reset_idx(step.terminated)
        return self.qpos, self.reward_buf, step.terminated, step.truncated, {}


class RobotsWithRing(Robots):
    """Three copies a step: before it, before the reset and after it. Every eighth, it counts."""

    def __init__(self, envs: int, action: torch.Tensor) -> None:
        super().__init__(envs)
        self.force, flag = (
            self.scene.sensors["feet"].data.force,
            torch.zeros(envs, dtype=torch.bool),
        )
        columns = [self.command, self.qpos, self.force, self.qpos, action]
        columns += [self.reward_manager._step_reward, self.reward_buf, *[flag] * (2 + len(CAUSES))]
        ring = [x.new_zeros(BEFORE + 4, *x.shape) for x in columns]
        self.slots = itertools.cycle(enumerate(zip(*ring, strict=True)))
        self.reward, self.terminated, self.truncated, *self.flags = (x.numpy() for x in ring[6:])
        self.totals, self.counts = np.zeros(envs), np.zeros(len(CAUSES), int)

    def _reset_idx(self, envs: Any) -> None:
        torch._foreach_copy_(self.views[1:3], [self.qpos, self.force])

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        index, self.views = next(self.slots)
        self.views[0].copy_(self.command)
        result = qpos, *own, _ = super().step(action)
        terms = self.reward_manager._step_reward
        torch._foreach_copy_(self.views[3:], [qpos, action, terms, *own, *self.causes.values()])
        if index % 8 == 7:
            steps = slice(index - 7, index + 1)
            self.totals += self.reward[steps].sum(0)
            self.totals[(self.terminated[steps] | self.truncated[steps]).any(0)] = 0
            self.counts += [np.count_nonzero(flags[steps]) for flags in self.flags]
        return result


def run(quick: bool) -> dict[str, list[Row]]:
    envs, rounds = (2 * ONE_END_IN, 1) if quick else (4096, 31)
    fell = Event("terms/termination", before=BEFORE, after=0, limit=2, per=10**9, name="fell")
    replay, action = Replay(state=lambda env: env.qpos), torch.rand(envs, 12)
    options = {"render": replay, "event_trigger": fell, "data": ["action", "terms"]}
    with tempfile.TemporaryDirectory() as folder, Recorder(folder, **options) as recorder:
        by_hand, wrapped = RobotsWithRing(envs, action), recorder.wrap(Robots(envs))
        wrapped.reset()
        ways: dict[str, Step] = {
            "a ring by hand": lambda: by_hand.step(action),
            "wrap": lambda: wrapped.step(action),
        }
        turns = {name: lambda x=step: seconds(x, 8 * ROLLOUT) for name, step in ways.items()}
        interleave(turns, 1)
        rows = against_the_first(interleave(turns, rounds), "ring")
        assert list(map(recorder.stats.counts.get, (f"fell/{x}" for x in CAUSES))) == [
            *by_hand.counts
        ]
    return {f"A watched step with terms and five causes, {envs} states": rows}
