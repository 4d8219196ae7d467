"""What it costs to save numbers, and to watch states instead of pictures."""

import functools
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from benchmarks.events import Ops
from benchmarks.measure import Row, seconds, summary
from benchmarks.watched import ONE_END_IN, watching
from torchrec_video import Event, Keep, Recorder, Replay
from torchrec_video.bench.timing import interleave


def table(samples: dict[str, list[float]], unit: str = "µs", scale: float = 1e6) -> list[Row]:
    """Each ratio is the median over the rounds, against the first contender."""
    first = next(iter(samples.values()))
    return [
        {"who": who}
        | summary(unit, times, scale)
        | {"/ first": statistics.median(a / b for a, b in zip(times, first, strict=True))}
        for who, times in samples.items()
    ]


def saved_numbers(steps: int, rounds: int) -> list[Row]:
    """16 envs of 64x64 with 100 floats each, from the first step to the finished files."""
    noise = torch.randint(256, (16, 3, 16, 16), dtype=torch.uint8)
    pixels = torch.nn.functional.interpolate(noise, 64).permute(0, 2, 3, 1).contiguous()
    flags = {"reward": torch.ones(16), "values": {"x": torch.rand(16, 100)}}

    def recorded(**options: Any) -> float:
        with tempfile.TemporaryDirectory() as folder, Recorder(folder, **options) as recorder:
            began = time.perf_counter()
            for step in range(steps):
                recorder.add(pixels.roll(step, 2), **flags)
            (clip,) = recorder.dump()
            elapsed = time.perf_counter() - began
            assert len(clip.data().get("x", [])) == steps * bool(options)
        return elapsed / steps

    def watched_ops(**options: Any) -> int:
        with tempfile.TemporaryDirectory() as folder:  # noqa: SIM117
            with Recorder(folder, event_trigger=Event(), **options) as recorder:
                seconds(lambda: recorder.add(pixels, **flags), 3)
                with Ops() as ops:
                    recorder.add(pixels, **flags)
        return ops.count

    rows = table(interleave({"no data": recorded, "data": lambda: recorded(data="x")}, rounds))
    counts = watched_ops(), watched_ops(data="x")
    return [row | {"ops of a watched step": n} for row, n in zip(rows, counts, strict=True)]


def hoppers(steps: int, rounds: int) -> list[Row]:
    """The env's thread, in turns of 100 steps. `Replay.mujoco` draws beside it."""
    actions = np.random.default_rng(0).uniform(-1, 1, (100, 8, 3))
    fell = Event("terminated", before=250, after=0, limit=1, per=steps)
    never = Event(lambda step: np.isnan(step["reward"]), before=250, name="nan")
    extremes = {"episode_trigger": 1, "per_episode": True, "keep": Keep(best=1, worst=1, per=steps)}
    used_up = Event("terminated", before=250, after=0, limit=1, per=10**9)
    recorders = {"watched": {"event_trigger": [used_up, never], "data": "action"}}
    recorders["a fall"] = {"event_trigger": fell}
    recorders["a fall, the best and the worst"] = {"event_trigger": fell} | extremes
    rows = []
    for who, options in recorders.items():
        with tempfile.TemporaryDirectory() as folder:
            recorder = Recorder(folder, render=Replay.mujoco(size=128), **options)
            plain, ours = (gymnasium.make_vec("Hopper-v5", 8, "sync") for _ in range(2))
            envs = {"no recorder": plain, who: recorder.wrap(ours)}

            def turn(env: Any) -> float:
                began = time.perf_counter()
                for action in actions[:steps]:
                    env.step(action)
                return (time.perf_counter() - began) / len(actions[:steps])

            for env in envs.values():
                env.reset(seed=0)
            turns = {name: functools.partial(turn, env) for name, env in envs.items()}
            samples = interleave(turns, rounds)
            envs[who].close()
            total = sum(samples[who]) / sum(samples["no recorder"])
            rows.append(
                table(samples)[1] | {"total / none": total, "clips drawn": recorder.stats.clips}
            )
    return rows


def frames_drawn(episodes: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        tally = Path(folder, "tally")

        def draw(state: np.ndarray) -> np.ndarray:
            with tally.open("a") as file:
                file.write(".")
            return np.full((16, 16, 3), 99, np.uint8)

        options = {"per_episode": True, "keep": lambda clip: clip.episode % 5 == 0}
        with Recorder(folder, render=Replay(draw), **options) as recorder:
            for _ in range(episodes):
                recorder.add(np.ones(19))
                for step in range(20):
                    recorder.add(np.ones(19), reward=1, terminated=step == 19)
        drawn = tally.stat().st_size
    return [{"recorded": 21 * episodes, "drawn": drawn, "/ kept": drawn / recorder.stats.frames}]


def on_a_gpu(quick: bool) -> list[Row]:
    """A step of about 10 ms in torch ops. Without a GPU it is only checked."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    envs, side, steps = (ONE_END_IN, 19, 4) if quick or device == "cpu" else (4096, 4096, 200)
    weights = torch.rand(side, side, device=device) / side
    hidden = torch.rand(envs, side, device=device)
    last_step = torch.arange(envs, device=device) % ONE_END_IN

    def run(recorder: Recorder | None) -> float:
        began, state = time.perf_counter(), hidden
        for step in range(steps):
            for _ in range(3):
                state = (state @ weights).tanh()
            done = last_step == step
            if recorder:
                results = {"reward": state[:, 0], "terminated": done, "first": done}
                recorder.add(state[:, :19], policy_values={"action": state[:, :12]}, **results)
        state.sum().item()  # waits for the device
        return (time.perf_counter() - began) / steps

    with watching(hidden) as recorder:
        contenders = {"no recorder": lambda: run(None), "watched": lambda: run(recorder)}
        rows = table(interleave(contenders, 1 if quick else 7), "ms", 1e3)
    return rows if device == "cuda" else [{"result": "not measured: no GPU"}]


def run(quick: bool) -> dict[str, list[Row]]:
    os.environ.setdefault("MUJOCO_GL", "egl" if torch.cuda.is_available() else "osmesa")
    return {
        "A recorded step with 100 floats an env": saved_numbers(*((3, 1) if quick else (300, 11))),
        "Eight Hoppers": hoppers(*((20, 1) if quick else (5000, 50))),
        "Frames drawn": frames_drawn(5 if quick else 100),
        "4,096 states, watched, GPU": on_a_gpu(quick),
    }
