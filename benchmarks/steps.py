"""What one call of `add` costs the loop between clips."""

import tempfile
import time
from typing import Any

import numpy as np

from benchmarks.measure import Row, summary
from torchrec_video import Recorder
from torchrec_video.bench.timing import interleave

ENVS = 16


def never(number: int) -> bool:
    return False


def run(quick: bool) -> dict[str, list[Row]]:
    frames, calls = np.ones((ENVS, 64, 64, 3), np.uint8), 10 if quick else 2000
    flags = {"terminated": np.zeros(ENVS, bool), "truncated": np.zeros(ENVS, bool)}
    reward = np.ones(ENVS)

    def seconds(**options: Any) -> float:
        with tempfile.TemporaryDirectory() as folder, Recorder(folder, **options) as recorder:
            recorder.add(frames)
            recorder.add(frames, reward=reward, **flags)
            began = time.perf_counter()
            for _ in range(calls):
                recorder.add(frames, reward=reward, **flags)
            elapsed = time.perf_counter() - began
        assert recorder.stats.clips == 0
        return elapsed / calls

    contenders = {
        "step trigger": lambda: seconds(step_trigger=never, video_length=99),
        "episode trigger": lambda: seconds(episode_trigger=never),
    }
    samples = interleave(contenders, 1 if quick else 15)
    rows = [{"trigger": name} | summary("µs", times, 1e6) for name, times in samples.items()]
    return {f"An idle add, {ENVS} envs": rows}
