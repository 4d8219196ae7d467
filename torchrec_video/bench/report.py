"""The command's output: the machine, a table, and one sentence of advice."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import platform
from typing import NamedTuple

import torch

from torchrec_video.bench import ways
from torchrec_video.bench.timing import Timing
from torchrec_video.bench.workload import Sizes
from torchrec_video.encode.cores import usable_cores

_LIBRARIES = "torchrec_video", "torch", "torchrl", "torchcodec", "av"
_CLEAR_LEAD = 1.15  # repeated timings differ by less


class Machine(NamedTuple):
    gpu: str | None
    cores: int
    versions: dict[str, str]


def this_machine() -> Machine:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    return Machine(gpu, usable_cores(), {"python": platform.python_version()} | versions)


def as_json(machine: Machine, sizes: Sizes, timings: list[Timing]) -> str:
    rows = [timing._asdict() for timing in timings]
    whole = machine._asdict() | sizes._asdict() | {"ways": rows, "advice": advice(timings)}
    return json.dumps(whole, indent=1)


def as_text(machine: Machine, sizes: Sizes, timings: list[Timing]) -> str:
    lines = [f"{sizes}, on {machine.cores} CPU cores"]
    if machine.gpu:
        lines += [f"GPU: {machine.gpu}. It gives the same frames as the CPU."]
    else:
        lines += ["torch finds no CUDA GPU here, so these are the CPU's figures."]
    lines += [", ".join(map(" ".join, machine.versions.items())), ""]
    lines += [f"{'':30}  ms a step  MB across the bus  frames a second to a file"]
    for way, step_ms, bus_bytes, speed, failure in timings:
        figures = f"failed: {failure}"
        if failure is None:
            figures = f"{step_ms:9.2f}  {bus_bytes / 1e6:17.2f}  {speed:25,.1f}"
        lines += [f"{way:30}  {figures}"]
    return "\n".join([*lines, "", advice(timings)])


def advice(timings: list[Timing]) -> str:
    by_way = {timing.way: timing for timing in timings}
    if ways.ON_CPU in by_way:
        best, choice = by_way[ways.ON_CPU], "On this CPU"
    elif by_way[ways.COPY_FIRST].step_ms * _CLEAR_LEAD < by_way[ways.ON_GPU].step_ms:
        best, choice = by_way[ways.COPY_FIRST], "Copy these pixels to the CPU first, where"
    else:
        best, choice = by_way[ways.ON_GPU], "Leave these pixels on the GPU, where"
    return (
        f"{choice} a recorded step costs {best.step_ms:.2f} ms, and if your env takes over "
        f"{best.frames_a_second:,.0f} steps a second, record less with a trigger or envs=."
    )
