"""From the first step to the finished file, each run in a process of its own."""

import contextlib
import functools
import math
import multiprocessing
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from torchcodec.decoders import VideoDecoder

from benchmarks import footage, recorders
from benchmarks.measure import Row, summary
from torchrec_video import Bars, Draw, Encoding, Heatmap, Label, Outcome, Plot, Text
from torchrec_video.bench.timing import interleave

OURS = {
    "ours": recorders.ours,
    "ours, av": functools.partial(recorders.ours, encoding=Encoding(backend="av")),
}
CONTENDERS = OURS | {
    "bare encoder": recorders.bare_encoder,
    "TorchRL": recorders.torchrl,
    "Gymnasium": recorders.gymnasium_record_video,
    "SB3": recorders.sb3,
    "TorchRL, our settings": functools.partial(recorders.torchrl, tuned=True),
    "Gymnasium, our settings": functools.partial(
        recorders.with_our_settings, recorders.gymnasium_record_video
    ),
    "SB3, our settings": functools.partial(recorders.with_our_settings, recorders.sb3),
}
_PSNR_EVERY = 10

# A fresh process for each run, forked from a server that has done the slow imports.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["benchmarks.end_to_end", "moviepy"])


def _child(pipe: Any, setup: Callable[..., Any], file: Path, steps: int, check: bool) -> None:
    warnings.filterwarnings("ignore", "The env has spent")  # these envs do nothing but wait
    frames = np.load(file)
    with tempfile.TemporaryDirectory() as folder:
        job = setup(frames, Path(folder), steps)
        pipe.send(psutil.Process().memory_info().rss)
        began = time.perf_counter()
        threads = job() or {}
        pipe.send(time.perf_counter() - began)
        video = max(Path(folder).rglob("*.mp4"), key=lambda path: path.stat().st_size)
        decoder = VideoDecoder(video)
        # moviepy can drop or repeat a last frame.
        assert abs(len(decoder) - (steps + 1)) <= 1, f"{len(decoder)} frames in {video}"
        pipe.send(
            {
                "kB": video.stat().st_size / 1e3,
                "PSNR dB": _psnr(decoder, frames) if check else None,
                "threads": threads,
            }
        )


def _psnr(decoder: VideoDecoder, frames: np.ndarray) -> float:
    errors = [
        (decoder[t].float() - torch.from_numpy(recorders.grid_of(frames[t]))).square().mean().item()
        for t in range(0, len(frames) - 1, _PSNR_EVERY)
    ]
    psnr = 10 * math.log10(255**2 / statistics.mean(errors))
    assert psnr > 20, f"the picture is wrong: {psnr:.1f} dB"
    return psnr


def _memory(process: psutil.Process) -> int:
    """Its resident bytes, and those of an FFmpeg that it has started."""
    total = process.memory_info().rss
    for child in process.children():
        with contextlib.suppress(psutil.Error):
            total += child.memory_info().rss if "ffmpeg" in child.name() else 0
    return total


def measure(setup: Callable[..., Any], file: Path, steps: int, check: bool = False) -> Row:
    ours, theirs = _processes.Pipe()
    child = _processes.Process(target=_child, args=(theirs, setup, file, steps, check))
    child.start()
    theirs.close()
    before = peak = ours.recv()
    process = psutil.Process(child.pid)
    while not ours.poll(0.1):
        peak = max(peak, _memory(process))
    result = {"s": ours.recv(), "extra MB": (peak - before) / 1e6} | ours.recv()
    child.join()
    return result


def race(
    contenders: dict[str, Any], frames: np.ndarray, rounds: int, check: bool = True
) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "frames.npy"), frames)
        runs = {
            name: functools.partial(measure, setup, file, len(frames) - 1)
            for name, setup in contenders.items()
        }
        first = {name: run(check=check) for name, run in runs.items()}
        later = interleave(runs, rounds - 1)
    samples = {name: [first[name], *later[name]] for name in runs}
    rows = []
    for name, results in samples.items():
        row = {"who": name} | summary("s", [result["s"] for result in results])
        row["/ first"] = row["s"] / (rows[0] if rows else row)["s"]
        row["extra MB"] = statistics.median(result["extra MB"] for result in results)
        row |= {key: first[name][key] for key in ("kB", "PSNR dB")}
        for thread in first[name]["threads"]:
            row[f"{thread} ms/MP"] = statistics.median(r["threads"][thread] for r in results)
        rows.append(row)
    return rows


def run_peers(quick: bool) -> dict[str, list[Row]]:
    count = 4 if quick else 301
    workloads = {
        "16 cheetahs, 256x256": lambda: footage.cheetahs(count, 16, 256),
        "256 cheetahs, 64x64": lambda: footage.cheetahs(count, 256, 64),
        "16 Atari screens": lambda: footage.atari(count, 16),
    }
    if quick:
        workloads = dict([workloads.popitem()])
    rows = [
        {"workload": name} | row
        for name, frames in workloads.items()
        for row in race(CONTENDERS, frames(), 1 if quick else 3)
    ]
    sizes = [[row["kB"] for row in rows if row["who"] == who] for who in ("ours", "bare encoder")]
    assert quick or np.allclose(*sizes, rtol=0.03), "X264 no longer has the recorder's settings"
    means = [
        {
            "who": who,
            "time / ours": statistics.geometric_mean(r["/ first"] for r in rows if r["who"] == who),
        }
        for who in CONTENDERS
    ]
    return {"End to end": rows, "End to end, geometric mean": means}


def run_memory(quick: bool) -> dict[str, list[Row]]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "frames.npy"), footage.cheetahs(4 if quick else 301, 16, 256))
        lengths = (3, 30) if quick else (300, 3000)
        rows = [{"frames": steps} | measure(recorders.ours, file, steps) for steps in lengths]
    return {
        "Memory on a 1024x1024 canvas": [
            {k: row[k] for k in ("frames", "extra MB")} for row in rows
        ]
    }


def _mark_corner(tiles: torch.Tensor, q: torch.Tensor) -> None:
    tiles[:, 1, :8, :8] = (q[:, :1, None] > 0) * 255


def run_overlays(quick: bool) -> dict[str, list[Row]]:
    each = [Label(), Outcome(), Plot(), Bars("q"), Heatmap("attention"), Text("PPO, seed 3")]
    each.append(Draw(_mark_corner, "q"))
    sets = {"none": []} | {type(overlay).__name__: [overlay] for overlay in each}
    sets["Label, Outcome and Plot"] = each[:3]
    plain = functools.partial(recorders.ours, episode_length=100, has_policy=True)
    contenders = {
        name: functools.partial(plain, overlays=overlays)
        for name, overlays in ({"none": [], "all": each} if quick else sets).items()
    }
    frames = footage.cheetahs(4 if quick else 301, 64, 128)
    return {"Overlays, 64 of 128x128": race(contenders, frames, 1 if quick else 5, check=False)}


def run_cores(quick: bool) -> dict[str, list[Row]]:
    contenders = {
        f"{cores} core(s)": functools.partial(recorders.ours, cores=cores, per_episode=True)
        for cores in (2, 1)
    }
    frames = footage.cheetahs(4 if quick else 301, 64, 128)[:101]
    return {"64 per-episode clips of 128x128": race(contenders, frames, 1 if quick else 3, False)}
