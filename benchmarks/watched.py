"""A watched step of a large batch in which some envs end on every step, against a ring by hand."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Unbounded
from torchrl.envs import EnvBase, Transform

from benchmarks.measure import Row, seconds, summary
from torchrec_video import Event, Recorder, Replay
from torchrec_video.bench.timing import interleave

BEFORE = 100
ROLLOUT = 32
ONE_END_IN = 200
Step = Callable[[], Any]


class Results(NamedTuple):
    """One step of every env, or with time first a rollout."""

    shown: torch.Tensor  # states or pictures
    action: torch.Tensor
    reward: torch.Tensor
    terminated: torch.Tensor
    truncated: torch.Tensor


def some_steps(shown: torch.Tensor) -> list[Results]:
    """Other envs end on each, and each env once in all of them."""
    envs = len(shown)
    same = shown, torch.rand(envs, 12), torch.rand(envs)
    last_step = torch.randperm(envs, generator=torch.Generator().manual_seed(0)) % ONE_END_IN
    return [Results(*same, last_step == step, last_step < 0) for step in range(ONE_END_IN)]


def is_nan(step: Any) -> torch.Tensor:
    return step["reward"].isnan()


@contextlib.contextmanager
def watching(shown: torch.Tensor, **options: Any) -> Iterator[Recorder]:
    """The README's recipe, whose limit the first steps use up, and an event that never fires."""
    fell = Event("terminated", before=BEFORE, after=0, limit=2, per=10**9, name="fell")
    options |= {"render": Replay()} if shown.ndim == 2 else {"in_keys": "observation"}
    options |= {"event_trigger": [fell, Event(is_nan, name="nan")], "data": "action"}
    with tempfile.TemporaryDirectory() as folder, Recorder(folder, **options) as recorder:
        yield recorder
        recorder.flush()
        assert (recorder.stats.events, recorder.stats.events_missed > 0) == (2, True)


class RingByHand:
    """One copy of the same columns a step. Every eighth, it counts and looks for a NaN."""

    def __init__(self, sample: Results, slots: int = BEFORE + 4) -> None:
        self.columns = [x.new_zeros(slots, *x.shape) for x in (*sample, sample.terminated)]
        self.slots = itertools.cycle(enumerate(zip(*self.columns, strict=True)))
        self.reward, self.terminated, self.truncated, self.nan = (
            column.numpy() for column in self.columns[2:]
        )
        self.totals = np.zeros(len(sample.reward))

    def step(self, results: Results) -> None:
        index, views = next(self.slots)
        torch._foreach_copy_(views, [*results, results.reward.isnan()])
        if index % 8 == 7:
            self.count(slice(index - 7, index + 1))

    def rollout(self, results: Results, start: int) -> None:
        steps = slice(start, start + ROLLOUT)
        views = [column[steps] for column in self.columns]
        torch._foreach_copy_(views, [*results, results.reward.isnan()])
        for first in range(start, steps.stop, 8):
            self.count(slice(first, first + 8))

    def count(self, steps: slice) -> None:
        self.totals += self.reward[steps].sum(0)
        self.totals[(self.terminated[steps] | self.truncated[steps]).any(0)] = 0
        assert not self.nan[steps].any()


class Simulator:
    """It resets within the step, as mjlab does, and its steps cost nothing."""

    def __init__(self, steps: list[Results]) -> None:
        self.num_envs, self.auto_reset = len(steps[0].reward), True
        self.first, self.steps = steps[0], itertools.cycle(steps)

    def reset(self) -> tuple[torch.Tensor, dict[str, Any]]:
        return self.first.shown, {}

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        shown, _, reward, terminated, truncated = next(self.steps)
        return shown, reward, terminated, truncated, {}


class NativeEnv(EnvBase):
    """The same for TorchRL, so that a step costs only what TorchRL does."""

    def __init__(self, steps: list[Results]) -> None:
        shown, action, *_ = steps[0]
        super().__init__(batch_size=[len(shown)])
        self._torchrl_native_autoreset = True
        self.observation_spec["observation"] = Unbounded(shown.shape, dtype=shown.dtype)
        self.action_spec = Unbounded(action.shape)
        self.first = self.full_done_spec.zero().set("observation", shown)
        self.steps = itertools.cycle([self._results(step) for step in steps])

    def _results(self, step: Results) -> TensorDict:
        columns = {name: getattr(step, name) for name in ("reward", "terminated", "truncated")}
        columns["done"] = step.terminated | step.truncated
        return self.first.copy().update({name: x[:, None] for name, x in columns.items()})

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        return self.first.copy()

    def _step(self, tensordict: TensorDict) -> TensorDict:
        return next(self.steps).copy()

    def _set_seed(self, seed: int) -> None:
        pass


def by_hand(steps: list[Results]) -> Step:
    ring, results = RingByHand(steps[0]), itertools.cycle(steps)
    return lambda: ring.step(next(results))


def added(steps: list[Results], add: Callable[..., None]) -> Step:
    results = itertools.cycle([(step, step.terminated | step.truncated) for step in steps])

    def step() -> None:
        (shown, action, reward, terminated, truncated), done = next(results)
        flags = {"terminated": terminated, "truncated": truncated, "first": done}
        add(shown, reward=reward, policy_values={"action": action}, **flags)

    return step


def wrapped(steps: list[Results], recorder: Recorder) -> Step:
    env, action = recorder.wrap(Simulator(steps)), steps[0].action
    env.reset()
    return lambda: env.step(action)


def transformed(steps: list[Results], transform: Transform) -> Step:
    env = NativeEnv(steps).append_transform(transform)
    data = env.reset().set("action", steps[0].action)
    return lambda: env.step_and_maybe_reset(data)


def against_the_first(samples: dict[str, list[float]], name: str) -> list[Row]:
    rows = [{"who": who} | summary("µs", times, 1e6) for who, times in samples.items()]
    return [row | {f"/ {name}": row["µs"] / rows[0]["µs"]} for row in rows]


def single_steps(shown: torch.Tensor, rounds: int) -> list[Row]:
    steps, calls = some_steps(shown), 8 * ROLLOUT
    with watching(shown) as adding, watching(shown) as wrapping, watching(shown) as appended:
        adding.add(shown)
        ways = {
            "a ring by hand": by_hand(steps),
            "add": added(steps, adding.add),
            "wrap": wrapped(steps, wrapping),
            "the transform": transformed(steps, appended),
            "an empty transform": transformed(steps, Transform()),
        }
        turns = {name: lambda step=step: seconds(step, calls) for name, step in ways.items()}
        interleave(turns, 1)
        samples = interleave(turns, rounds)
    pairs = zip(samples.pop("the transform"), samples.pop("an empty transform"), strict=True)
    samples["the transform, less an empty one"] = [ours - empty for ours, empty in pairs]
    return against_the_first(samples, "ring")


def rollouts(shown: torch.Tensor, rounds: int) -> list[Row]:
    steps = some_steps(shown)
    stacked = [
        Results(*map(torch.stack, zip(*steps[start : start + ROLLOUT], strict=True)))
        for start in range(0, 4 * ROLLOUT, ROLLOUT)
    ]
    ring, places = RingByHand(steps[0], 4 * ROLLOUT), itertools.cycle(enumerate(stacked))

    def one_copy() -> None:
        index, results = next(places)
        ring.rollout(results, index * ROLLOUT)

    with watching(shown) as recorder:
        recorder.add(shown)
        ways = {"one copy, counted": one_copy, "add_rollout": added(stacked, recorder.add_rollout)}
        turns = {name: lambda step=step: seconds(step, 8) for name, step in ways.items()}
        interleave(turns, 1)
        return against_the_first(interleave(turns, rounds), "copy")


def run(quick: bool) -> dict[str, list[Row]]:
    envs, rounds = (ONE_END_IN, 1) if quick else (4096, 31)
    states = torch.rand(envs, 19)
    pixels = torch.randint(1, 256, (envs, 5, 5, 3), dtype=torch.uint8)
    return {
        f"A watched step, {envs} states": single_steps(states, rounds),
        f"A watched step, {envs} of 5x5": single_steps(pixels, rounds),
        f"A rollout of {ROLLOUT} steps, {envs} states": rollouts(states, rounds),
    }
