"""What a recorder costs 16 live Atari envs."""

import functools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
from torchcodec.decoders import VideoDecoder
from torchrl.envs import Compose, GymWrapper, TransformedEnv
from torchrl.record import CSVLogger, VideoRecorder

from benchmarks.footage import ATARI_GAME
from benchmarks.measure import Row, summary
from torchrec_video import Recorder
from torchrec_video.bench.timing import interleave

gymnasium.register_envs(ale_py)


def never(number: int) -> bool:
    return False


def run(quick: bool) -> dict[str, list[Row]]:
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    vector = gymnasium.make_vec(ATARI_GAME, 2 if quick else 16, "sync", same_step)
    base = GymWrapper(vector, categorical_action_encoding=True)
    base.set_seed(0)
    key = next(iter(base.observation_spec.keys()))

    def seconds(recorder: Any, steps: int, records: bool) -> float:
        """From the first step after a reset to the finished file."""
        env = TransformedEnv(base, Compose(*filter(None, [recorder])), auto_unwrap=True)
        data = env.reset()
        began = time.perf_counter()
        for step in range(steps):
            action = env.action_spec.zero() + step // 10 % 6
            _, data = env.step_and_maybe_reset(data.set("action", action))
        env.transform.dump()
        elapsed = time.perf_counter() - began
        videos = list(folder.rglob("*.mp4"))
        assert [len(VideoDecoder(video)) >= steps for video in videos] == [True] * records
        for video in videos:
            video.unlink()
        return elapsed

    def race(makers: dict[str, Any], steps: int, rounds: int, records: bool) -> list[Row]:
        steps, rounds = (3, 1) if quick else (steps, rounds)
        contenders = {"no recorder": lambda: seconds(None, steps, False)}
        contenders |= {
            who: lambda make=make: seconds(make(), steps, records) for who, make in makers.items()
        }
        samples, rows = interleave(contenders, rounds), []
        for who, times in samples.items():
            ratios = [
                mine / plain for mine, plain in zip(times, samples["no recorder"], strict=True)
            ]
            speed = summary("steps/s", [steps / elapsed for elapsed in times])
            rows.append({"who": who} | speed | {"time / none": statistics.median(ratios)})
        return rows

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = functools.partial(Recorder, folder, in_keys=key)
        idle = {
            "ours, step trigger": lambda: ours(step_trigger=never, video_length=99),
            "ours, episode trigger": lambda: ours(episode_trigger=never),
        }
        logger = CSVLogger("run", folder, "mp4")
        recording = {"ours": ours, "TorchRL": lambda: VideoRecorder(logger, "video", [key], skip=1)}
        tables = {
            # A difference of a percent shows only over many short pairs.
            "Live Atari, 16 envs, idle": race(idle, 20, 45, False),
            "Live Atari, 16 envs, recording": race(recording, 300, 5, True),
        }
    base.close()
    return tables
