"""Watching for events, and saving them, against the least that each could cost."""

import gc
import itertools
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import psutil
import torch
from tensordict import TensorDict
from torch.utils._python_dispatch import TorchDispatchMode
from torchrl.data import Unbounded
from torchrl.envs import EnvBase, Transform

from benchmarks.measure import Row, seconds, summary
from torchrec_video import Event, Label, Outcome, Plot, Recorder
from torchrec_video.bench.timing import interleave

BEFORE = 60


class Still(EnvBase):
    """Each step gives the same tensors, so that it costs only what TorchRL does."""

    def __init__(self, pixels: torch.Tensor) -> None:
        super().__init__(batch_size=[len(pixels)])
        self.observation_spec["pixels"] = Unbounded(pixels.shape, dtype=torch.uint8)
        self.first = self.full_done_spec.zero().set("pixels", pixels)
        self.later = self.first.copy().set("reward", torch.ones(len(pixels), 1))

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        return self.first.copy()

    def _step(self, tensordict: TensorDict) -> TensorDict:
        return self.later.copy()

    def _set_seed(self, seed: int) -> None:
        pass


def torchrl_step(pixels: torch.Tensor, transform: Transform) -> Callable[[], Any]:
    env = Still(pixels).append_transform(transform)
    data = env.rand_action(env.reset())
    return lambda: env.step(data)


def four_events(envs: int, rounds: int) -> list[Row]:
    """What the `add` in which they fire, and the next one, take over two steady ones."""
    pixels = torch.randint(8, (envs, 64, 64, 3), dtype=torch.uint8)
    reward, done = torch.ones(envs), torch.zeros(envs, dtype=torch.bool)
    history = torch.ones((BEFORE + 1) * envs, 64, 64, 3, dtype=torch.uint8)
    index = (torch.arange(BEFORE + 1) * envs + torch.arange(4)[:, None]).flatten()

    def add(fell: torch.Tensor = done) -> None:
        recorder.add(pixels, reward=reward, terminated=done, values={"fell": fell})

    def ours() -> float:
        seconds(add)
        steady = statistics.median(seconds(add, 1) for _ in range(9))
        held = seconds(lambda: (add(torch.arange(envs) < 4), add()), 1) - 2 * steady
        assert [clip.num_frames for clip in recorder.dump()] == [BEFORE + 1] * 4
        return held

    event = Event("fell", before=BEFORE, after=0)
    with tempfile.TemporaryDirectory() as name, Recorder(name, event_trigger=event) as recorder:
        recorder.add(pixels), ours()
        gather = {"one gather": lambda: seconds(lambda: history.index_select(0, index), 1)}
        samples = interleave(gather | {"ours": ours}, rounds)
    rows = [{"who": who} | summary("ms", times, 1e3) for who, times in samples.items()]
    return [row | {"/ gather": row["ms"] / rows[0]["ms"]} for row in rows]


class Ops(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not op.is_view
        return op(*args, **(kwargs or {}))


def idle_ops() -> list[Row]:
    def count(transform: Transform) -> int:
        step = torchrl_step(torch.ones(16, 64, 64, 3, dtype=torch.uint8), transform)
        step(), step()
        with Ops() as ops:
            step()
        return ops.count

    overlays = [Label(), Outcome(), Plot()]
    with tempfile.TemporaryDirectory() as name:  # noqa: SIM117
        with Recorder(name, episode_trigger=False, overlays=overlays) as recorder:
            return [{"ops over an empty transform": count(recorder) - count(Transform())}]


def steady_step(envs: int, form: str, rounds: int) -> list[Row]:
    pixels = torch.randint(256, (envs, 64, 64, 3), dtype=torch.uint8)
    if form == "float CHW":
        pixels = pixels.permute(0, 3, 1, 2).contiguous() / 255
    history = torch.ones(BEFORE, *pixels.shape, dtype=torch.uint8)
    slots, scaled = itertools.cycle(history), torch.empty_like(pixels)
    height, done = torch.ones(envs), torch.zeros(envs, dtype=torch.bool)

    def floor() -> None:
        next(slots).copy_(torch.mul(pixels, 255, out=scaled) if form == "float CHW" else pixels)

    def ours() -> None:
        recorder.add(pixels, reward=height, terminated=done, values={"height": height})

    event = Event(lambda step: step["height"] < 0.3, before=BEFORE, after=0, limit=1)
    with tempfile.TemporaryDirectory() as name, Recorder(name, event_trigger=event) as recorder:
        seconds(floor), gc.collect()
        empty = psutil.Process().memory_info().rss
        recorder.add(pixels)
        seconds(ours), seconds(ours)
        extra = psutil.Process().memory_info().rss - empty
        plain = "multiply and cast" if form == "float CHW" else "plain copy"
        samples = interleave({plain: lambda: seconds(floor), "ours": lambda: seconds(ours)}, rounds)
        height[-1] = 0
        ours()
        (clip,) = recorder.dump()
        assert (clip.env, clip.num_frames) == (envs - 1, BEFORE + 1)
    rows = [{"form": form, "who": who} | summary("ms", x, 1e3) for who, x in samples.items()]
    rows[1] |= {
        "/ floor": rows[1]["ms"] / rows[0]["ms"],
        "memory / history": extra / history.numel(),
    }
    return rows


def run_cpu(quick: bool) -> dict[str, list[Row]]:
    envs, rounds = (4, 1) if quick else (1024, 11)
    rows = [row for form in ("uint8 HWC", "float CHW") for row in steady_step(envs, form, rounds)]
    return {
        f"A steady step with events, {envs} of 64x64, CPU": rows,
        "The env's thread, four events of 61 frames of 64x64, CPU": four_events(16, 3 * rounds),
        "An idle step with an episode trigger and three overlays, CPU": idle_ops(),
    }
