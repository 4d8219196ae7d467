"""What a recorder costs 16 live Atari envs."""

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
from benchmarks.measure import Row, interleave, summary
from torchrec_video import Recorder

gymnasium.register_envs(ale_py)


def never(number: int) -> bool:
    return False


def run(quick: bool) -> dict[str, list[Row]]:
    steps, rounds = (3, 1) if quick else (100, 11)
    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    vector = gymnasium.make_vec(ATARI_GAME, 2 if quick else 16, "sync", same_step)
    base = GymWrapper(vector, categorical_action_encoding=True)
    key = next(iter(base.observation_spec.keys()))

    def seconds(recorder: Any, records: bool = False) -> float:
        """From a reset of the same seeded games to the finished file."""
        env = TransformedEnv(
            base, Compose(*filter(None, [recorder and recorder.clone()])), auto_unwrap=True
        )
        env.set_seed(0)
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

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        logger = CSVLogger("run", folder, "mp4")
        contenders = {
            "no recorder": lambda: seconds(None),
            "ours, idle, step trigger": lambda: seconds(
                Recorder(folder, in_keys=key, step_trigger=never, video_length=99)
            ),
            "ours, idle, episode trigger": lambda: seconds(
                Recorder(folder, in_keys=key, episode_trigger=never)
            ),
            "ours, recording": lambda: seconds(Recorder(folder, in_keys=key), True),
            "TorchRL, recording": lambda: seconds(
                VideoRecorder(logger, "video", [key], skip=1), True
            ),
        }
        samples = interleave(contenders, rounds)
    base.close()
    rows = []
    for who, times in samples.items():
        ratios = [mine / plain for mine, plain in zip(times, samples["no recorder"], strict=True)]
        speed = summary("steps/s", [steps / elapsed for elapsed in times])
        rows.append({"who": who} | speed | {"slower by %": 100 * (statistics.median(ratios) - 1)})
    return {"Live Atari, 16 envs": rows}
