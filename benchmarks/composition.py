"""One frame from a batch of pixels to the host, on the CPU, beside other libraries' tilers."""

import contextlib
import importlib.util
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.record import VideoRecorder
from torchrl.render.video import compose_frame_grid

from benchmarks.measure import Row, summary
from torchrec_video import Recorder
from torchrec_video.bench.timing import interleave

OURS, TORCHRL = "ours", "TorchRL VideoRecorder"
BATCHES = (4, 64, 256, 1024, 4096)
TILES = ((64, 64), (480, 640))

# Starts a frame, and returns a function that waits for it. A peer's gives it as [H, W, 3].
Contender = Callable[[], Callable[[], Any]]


def make_data(envs: int, tile: tuple[int, int], form: str, cameras: int) -> TensorDict:
    def camera() -> torch.Tensor:
        pixels = torch.randint(256, (envs, *tile, 3), dtype=torch.uint8)
        return pixels if form == "uint8 HWC" else pixels.permute(0, 3, 1, 2).contiguous() / 255

    return TensorDict({f"camera{index}": camera() for index in range(cameras)}, [envs])


class LastFrame:
    """A logger that takes raw frames, so that no codec runs."""

    def log_video(self, name: str, video: torch.Tensor, step: int, fps: float) -> None:
        self.frame = video[0, -1].permute(1, 2, 0).clone()


@contextlib.contextmanager
def our_capture(data: TensorDict, expected: np.ndarray) -> Iterator[Contender]:
    def start() -> Callable[[], Any]:
        recorder._step(data, data)
        return recorder.flush

    with Recorder(logger := LastFrame(), in_keys=list(data.keys()), max_size=16384) as recorder:
        yield start
    assert np.array_equal(logger.frame, expected), "our picture is wrong"


def peers(data: TensorDict) -> dict[str, Contender]:
    recorder = VideoRecorder(None, "video", in_keys=list(data.keys()), skip=1, make_grid=True)

    def capture() -> Callable[[], Any]:
        recorder.obs = []
        recorder._step(data, data)
        return lambda: recorder.obs[0].permute(1, 2, 0)

    def tiler(tile: Callable[[Any], Any]) -> Contender:
        def start() -> Callable[[], Any]:
            grids = [tile(pixels.numpy()) for pixels in data.values()]
            return lambda: grids[0]

        return start

    found = {
        TORCHRL: capture,
        "TorchRL compose_frame_grid": tiler(lambda x: compose_frame_grid(list(x))),
    }
    if importlib.util.find_spec("stable_baselines3"):
        from stable_baselines3.common.vec_env.base_vec_env import tile_images

        # It takes only channels last, and does not convert.
        found["SB3 tile_images"] = tiler(
            lambda x: tile_images(
                x if x.dtype == np.uint8 else (x.transpose(0, 2, 3, 1) * 255).astype("u1")
            )
        )
    return found


def plain_copy(data: TensorDict) -> Contender:
    pairs = [(torch.empty(x.shape, dtype=x.dtype), x) for x in data.values()]

    def start() -> Callable[[], Any]:
        for host, pixels in pairs:
            host.copy_(pixels)
        return lambda: None

    return start


def as_uint8(pixels: torch.Tensor) -> np.ndarray:
    if pixels.is_floating_point():
        pixels = (pixels * 255).round().byte().permute(0, 2, 3, 1)
    return pixels.numpy()


def timed(contender: Contender) -> tuple[float, float]:
    began = time.perf_counter()
    wait = contender()
    held = time.perf_counter() - began
    wait()
    return held, time.perf_counter() - began


def compare(envs: int, tile: tuple[int, int], form: str, cameras: int, rounds: int) -> list[Row]:
    data = make_data(envs, tile, form, cameras)
    cells = np.concatenate([as_uint8(pixels) for pixels in data.values()], 2)
    expected = compose_frame_grid(list(cells))
    with contextlib.ExitStack() as stack:
        contenders = {OURS: stack.enter_context(our_capture(data, expected))}
        right = dict.fromkeys(contenders, True)
        for name, contender in peers(data).items():
            corner = np.asarray(contender()())[: tile[0], : tile[1]].astype(int)
            right[name] = bool(abs(corner - expected[: tile[0], : tile[1]]).max() <= 1)
            contenders[name] = contender
        contenders["plain copy"] = plain_copy(data)
        samples = interleave({n: lambda c=c: timed(c) for n, c in contenders.items()}, rounds + 1)
    case = {
        "envs": envs,
        "tile": f"{tile[0]}x{tile[1]}",
        "form": form,
        "cameras": cameras,
    }
    ours = statistics.median(held for held, _ in samples[OURS][1:])
    rows = []
    for name, (_, *times) in samples.items():
        row = case | {"who": name} | summary("held ms", [held for held, _ in times], 1e3)
        row["done ms"] = 1e3 * statistics.median(total for _, total in times)
        rows.append(
            row | {"held / ours": row["held ms"] / 1e3 / ours, "right picture": right.get(name)}
        )
    return rows


def matrix(quick: bool) -> list[Row]:
    rows = []
    cases = itertools.product(("uint8 HWC", "float CHW"), (1, 3), TILES, BATCHES)
    for form, cameras, tile, envs in cases:
        pixels = envs * cameras * tile[0] * tile[1]
        if (cameras == 1 or envs == 256) and pixels <= (2**16 if quick else 2**24 + 1):
            rounds = 1 if quick else max(5, min(21, 2**24 // pixels))
            rows += compare(envs, tile, form, cameras, rounds)
    return rows


def capture_while_encoding(envs: int, tile: tuple[int, int], rounds: int) -> list[Row]:
    """A step's time beside the real encoder: in bursts that fit the backlog, and without a rest."""
    data = make_data(envs, tile, "uint8 HWC", 1).rename_key_("camera0", "pixels")
    data["pixels"] //= 64  # noise at full range would be slower to encode than any scene
    burst = max(2, min(8, 2**25 // data["pixels"].numel()))
    theirs = VideoRecorder(None, "video", skip=1, make_grid=True)

    def seconds(recorder: Any, steps: int, average: Callable[[list[float]], float]) -> float:
        times = []
        for _ in range(steps):
            began = time.perf_counter()
            recorder._step(data, data)
            times.append(time.perf_counter() - began)
        if recorder is theirs:
            theirs.obs = []
        else:
            recorder.flush()
        return average(times)

    with tempfile.TemporaryDirectory() as folder, Recorder(folder) as ours:
        seconds(ours, 2 * burst, max), seconds(theirs, burst, max)
        contenders = {
            "ours, in bursts": lambda: seconds(ours, burst, statistics.median),
            "ours, sustained": lambda: seconds(ours, 12 * burst, statistics.mean),
            f"{TORCHRL}, which encodes later": lambda: seconds(theirs, burst, statistics.median),
        }
        samples = interleave(contenders, rounds)
    rows = [{"who": name} | summary("µs", times, 1e6) for name, times in samples.items()]
    return [row | {"/ first": row["µs"] / rows[0]["µs"]} for row in rows]


def run_cpu(quick: bool) -> dict[str, list[Row]]:
    tables = {"Composition on the CPU": matrix(quick)}
    for envs in (4,) if quick else (4, 256):
        rows = capture_while_encoding(envs, (64, 64), 1 if quick else 9)
        tables[f"The env's thread, {envs} of 64x64, CPU"] = rows
    return tables
