"""A steady step with a history for events, against the least that remembering could cost."""

import gc
import itertools
import tempfile
import time
from collections.abc import Callable

import psutil
import torch

from benchmarks.measure import Row, interleave, summary
from torchrec_video import Event, Recorder

BEFORE = 60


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

    def seconds(step: Callable[[], None]) -> float:
        began = time.perf_counter()
        for _ in range(BEFORE):
            step()
        return (time.perf_counter() - began) / BEFORE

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
    return {f"A steady step with events, {envs} of 64x64, CPU": rows}
