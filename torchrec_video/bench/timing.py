"""Timing each way to record, on the same pixels."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torchrec_video.bench import ways
from torchrec_video.bench.workload import FEWEST_FRAMES, Sizes, check_memory, make_steps
from torchrec_video.gallery import UsageError

T = TypeVar("T")
_ROUNDS = 3
_TIMED_STEPS = 7
_ROUNDING = 1  # a GPU may round a float or a scaled picture the other way


class Timing(NamedTuple):
    """What one way costs. One that could not write its file has only a `failure`."""

    way: str
    step_ms: float = 0  # that the env's thread and its stream are held, while the encoder keeps up
    bus_bytes: int = 0  # from the GPU to the host, for a frame
    frames_a_second: float = 0  # from the first step to the finished file
    failure: str | None = None


def interleave(contenders: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Run each contender once a round, starting with a different one each time."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for first in range(rounds):
        for offset in range(len(names)):
            name = names[(first + offset) % len(names)]
            results[name].append(contenders[name]())
    return results


def compare(sizes: Sizes, seconds: float = 30) -> list[Timing]:
    """Time each way that this machine has. The clips are so long that they take about `seconds`."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    check_memory(sizes, device)
    steps = make_steps(sizes, device)
    own = [ways.ON_CPU] if device.type == "cpu" else [ways.ON_GPU, ways.COPY_FIRST]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the steps wait for the encoder
        if device.type == "cuda":
            _check_that_both_devices_agree(steps)
        timings = [*(_time_steps(way, steps) for way in own), _time_torchrls_steps(steps)]
        working = [timing.way for timing in timings if timing.failure is None]
        short = sum(_seconds_for_clip(way, steps, FEWEST_FRAMES) for way in working)
        frames = int(FEWEST_FRAMES * seconds / (_ROUNDS * short))
        frames = max(FEWEST_FRAMES, min(frames, sizes.most_frames))
        clips = {way: functools.partial(_seconds_for_clip, way, steps, frames) for way in working}
        times = interleave(clips, _ROUNDS if _ROUNDS * short < seconds else 1)
    speeds = {way: frames / statistics.median(own) for way, own in times.items()}
    return [timing._replace(frames_a_second=speeds.get(timing.way, 0)) for timing in timings]


def _check_that_both_devices_agree(steps: list[TensorDict]) -> None:
    on_gpu, on_cpu = (ways.composed(steps[:2], way) for way in (ways.ON_GPU, ways.COPY_FIRST))
    difference = int((torch.maximum(on_gpu, on_cpu) - torch.minimum(on_gpu, on_cpu)).max())
    if difference > _ROUNDING:
        raise UsageError(
            f"The GPU's frames differ from the CPU's by up to {difference} of 255, so nothing was "
            "timed. Move the pixels to the CPU before you record them, and report this."
        )


def _time_steps(way: str, steps: list[TensorDict]) -> Timing:
    with ways.recording(way, steps[0]) as take:
        take.step(steps[0])  # which allocates
        with _BusCounter() as bus:
            take.step(steps[1])
        times = []
        for data in itertools.islice(itertools.cycle(steps), _TIMED_STEPS):
            take.catch_up()
            began = _clock()
            take.step(data)
            times.append(_clock() - began)
        take.finish()
    return Timing(way, 1e3 * statistics.median(times), bus.bytes)


def _time_torchrls_steps(steps: list[TensorDict]) -> Timing:
    try:
        return _time_steps(ways.TORCHRL, steps)
    except Exception as error:  # it has no second encoder, and scales no grid down
        return Timing(ways.TORCHRL, failure=str(error).partition("\n")[0] or repr(error))


def _seconds_for_clip(way: str, steps: list[TensorDict], frames: int) -> float:
    with ways.recording(way, steps[0]) as take:
        began = _clock()
        for data in itertools.islice(itertools.cycle(steps + steps[-2:0:-1]), frames):
            take.step(data)
        take.finish()
        return _clock() - began


def _clock() -> float:
    """Read the clock once the env's own stream is free for its next step."""
    if torch.cuda.is_available():
        torch.cuda.current_stream().synchronize()
    return time.perf_counter()


class _BusCounter(TorchDispatchMode):
    """Counts the bytes that this thread's ops bring from a GPU to the host."""

    bytes = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        reads_gpu = any(isinstance(x, Tensor) and x.is_cuda for x in args)
        if reads_gpu and isinstance(result, Tensor) and result.is_cpu:
            self.bytes += result.nbytes
        return result
