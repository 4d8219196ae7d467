"""The slowdown of a torch simulator under a CNN policy. Without a GPU it is only checked."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase, Transform
from torchrl.record import CSVLogger, VideoRecorder

from benchmarks.measure import Row, summary
from torchrec_video import Event, Recorder
from torchrec_video.bench.timing import interleave

SIDE = 64


class Squares(EnvBase):
    """A square that the action moves. Every `period` steps, one env raises "alarm"."""

    def __init__(self, envs: int, period: int, device: str) -> None:
        super().__init__(batch_size=[envs], device=device)
        self.observation_spec = Composite(
            pixels=Unbounded((envs, SIDE, SIDE, 3), dtype=torch.uint8),
            alarm=Unbounded((envs,), dtype=torch.bool),
            shape=[envs],
        )
        self.action_spec = Bounded(-1, 1, (envs, 2))
        self.reward_spec = Unbounded((envs, 1))
        self.period, self.time = period, 0
        self.axis, self.rows = (
            torch.linspace(-1, 1, SIDE, device=device),
            torch.arange(envs, device=device),
        )

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        self.position, self.time = self.action_spec.rand(), 0
        return self._observe()

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self.position, self.time = (self.position + tensordict["action"] / 20).sin(), self.time + 1
        return self._observe().set("reward", self.position[:, :1])

    def _observe(self) -> TensorDict:
        near = (self.axis - self.position[..., None]).abs() < 0.2
        square = (near[:, 0, :, None] & near[:, 1, None]).byte() * 200 + 20
        alarm = self.rows == (0 if self.time % self.period == self.period // 2 else -1)
        data = {"pixels": square[..., None].repeat(1, 1, 1, 3), "alarm": alarm}
        return TensorDict(data, self.batch_size).update(self.full_done_spec.zero())

    def _set_seed(self, seed: int) -> None:
        pass


@torch.no_grad()
def run_policy(quick: bool) -> dict[str, list[Row]]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    envs, steps, rounds = (4, 4, 1) if quick or device == "cpu" else (4096, 1000, 3)
    policy = nn.Sequential(
        *(nn.Conv2d(3, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 512), nn.ReLU()),
        *(nn.Linear(512, 2), nn.Tanh()),
    ).to(device)

    def seconds(make: Callable[[str], Any], count: int, clips: int) -> float:
        """For a step, with the end of the files spread over all of them."""
        with tempfile.TemporaryDirectory() as folder:
            env, recorder = Squares(envs, count, device), make(folder)
            env = env if recorder is None else env.append_transform(recorder)
            data = env.reset()
            began = time.perf_counter()
            for _ in range(count):
                data["action"] = policy(data["pixels"].permute(0, 3, 1, 2) / 255)
                data = env.step_mdp(env.step(data))
            data["action"].sum().item()  # waits for the device
            if hasattr(recorder, "dump"):
                recorder.dump()
            elapsed = time.perf_counter() - began
            env.close()
            assert len(list(Path(folder).rglob("*.mp4"))) == clips
            return elapsed / count

    def ours(count: int, clips: int, **options: Any) -> Callable[[], float]:
        return lambda: seconds(lambda folder: Recorder(folder, **options), count, clips)

    def theirs(folder: str) -> VideoRecorder:
        return VideoRecorder(CSVLogger("run", folder, "mp4"), "video")

    few = max(2, steps // 40)  # a grid of all envs takes 50 MB a frame
    contenders = {
        "no recorder": lambda: seconds(lambda _: None, steps, 0),
        "an empty transform": lambda: seconds(lambda _: Transform(), steps, 0),
        "idle": ours(steps, 0, step_trigger=False, video_length=9),
        **{f"a grid of {count}": ours(steps, 1, envs=count) for count in (16, 64, 256)},
        "a grid of all": ours(few, 1),
        "16 per episode": ours(steps, min(envs, 16), envs=16, per_episode=True),
        "one event": ours(steps, 1, event_trigger=Event("alarm")),
        "TorchRL, a grid of all": lambda: seconds(theirs, few, 1),
    }
    contenders["no recorder"]()  # cuDNN picks its kernels
    samples = interleave(contenders, rounds)
    rows = [{"who": who} | summary("ms", times, 1e3) for who, times in samples.items()]
    plain, empty = (row["ms"] for row in rows[:2])
    rows = [row | {"/ none": row["ms"] / plain, "/ empty": row["ms"] / empty} for row in rows]
    checked = [{"result": "not measured: no GPU. The code ran on the CPU at a tiny size."}]
    return {"4,096 envs under a CNN policy, GPU": rows if device == "cuda" else checked}
