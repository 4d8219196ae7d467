"""Interleaved timing, summaries and tables."""

import importlib.metadata
import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Row = dict[str, Any]


def seconds(step: Callable[[], Any], calls: int = 60) -> float:
    """The mean time of one call."""
    began = time.perf_counter()
    for _ in range(calls):
        step()
    return (time.perf_counter() - began) / calls


def summary(name: str, samples: list[float], scale: float = 1) -> Row:
    """The median, and the interquartile range as a percentage of it."""
    median = statistics.median(samples)
    low, _, high = statistics.quantiles(
        samples * 2 if len(samples) < 2 else samples, method="inclusive"
    )
    return {name: median * scale, "spread %": 100 * (high - low) / median}


def print_table(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [columns] + [[_cell(row.get(column)) for column in columns] for row in rows]
    widths = [max(len(line[index]) for line in cells) for index in range(len(columns))]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in cells:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |", flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def machine() -> Row:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    wanted = {
        "torch",
        "torchrl",
        "torchcodec",
        "gymnasium",
        "stable_baselines3",
        "moviepy",
        "numpy",
        "av",
    }
    installed = {d.name.replace("-", "_"): d.version for d in importlib.metadata.distributions()}
    return {
        "cpu": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "torch threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
    } | {name: installed[name] for name in sorted(wanted & installed.keys())}
