"""Each recorder, set up on the same frames. What is returned runs it to a finished MP4."""

import contextlib
import functools
import io
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecVideoRecorder
from torchcodec.encoders import Encoder
from torchrl.record import CSVLogger, VideoRecorder

from benchmarks.footage import Playback, play, policy_outputs
from torchrec_video import Recorder

FPS = 30
Job = Callable[[], dict[str, float] | None]  # it may return further columns

# What the recorder asks of x264 at 30 frames a second. `bare encoder` must give a file of its size.
X264 = {
    "crf": 28,
    "preset": "veryfast",
    "threads": min(16, len(psutil.Process().cpu_affinity()) * 3 // 2),
    "rc-lookahead": 0,
    "bf": 3,
    "x264-params": "sync-lookahead=4:me=dia:weightp=0:subme=0:mbtree=0:aq-mode=0:b-adapt=0"
    ":scenecut=0:pbratio=1.7:chroma-qp-offset=-2:qpmax=33",
}


def grid_of(batch: np.ndarray) -> np.ndarray:
    """`[3, H, W]` from a square number of images."""
    side, (_, height, width, _) = math.isqrt(len(batch)), batch.shape
    cells = batch.reshape(side, side, height, width, 3)
    return cells.transpose(4, 0, 2, 1, 3).reshape(3, side * height, side * width)


def ours(frames: np.ndarray, folder: Path, steps: int, cores: int = 0, **options: Any) -> Job:
    if cores:
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:cores])
        torch.set_num_threads(cores)
    env = Playback(frames, options.pop("episode_length", 10**9))
    outputs = policy_outputs(steps, frames.shape[1]) if options.pop("has_policy", False) else ()
    env = env.append_transform(recorder := Recorder(folder, fps=FPS, **options))

    def record() -> dict[str, float]:
        before = _cpu_seconds()
        play(env, steps, outputs)
        recorder.flush()
        after = _cpu_seconds()  # while the threads are still there
        env.close()
        megapixels = steps * frames[0, ..., 0].size / 1e6
        return {name: 1e3 * (after[name] - before[name]) / megapixels for name in after}

    return record


def _cpu_seconds() -> dict[str, float]:
    """By thread. "others" are x264's and torch's helpers."""
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    seconds = dict.fromkeys(("env", "prepare", "encode", "others"), 0.0)
    for thread in psutil.Process().threads():
        name = names.get(thread.id, "").replace("MainThread", "env")
        kind = next((kind for kind in seconds if kind in name), "others")
        seconds[kind] += thread.user_time + thread.system_time
    return seconds


def torchrl(frames: np.ndarray, folder: Path, steps: int, tuned: bool = False) -> Job:
    logger, options = CSVLogger("run", folder, "mp4"), {"options": X264} if tuned else {}
    recorder = VideoRecorder(logger, "video", skip=1, fps=FPS, **options)
    env = Playback(frames).append_transform(recorder)
    return lambda: play(env, steps) or recorder.dump()


def bare_encoder(frames: np.ndarray, folder: Path, steps: int) -> Job:
    grids = torch.from_numpy(np.ascontiguousarray([grid_of(batch) for batch in frames]))
    options = {"height": grids.shape[2], "width": grids.shape[3], "pixel_format": "yuv420p"}
    options |= {name: X264[name] for name in ("crf", "preset")}
    extra = {name: value for name, value in X264.items() if name not in options}

    def encode() -> None:
        encoder = Encoder()
        video = encoder.add_video(frame_rate=FPS, codec="libx264", extra_options=extra, **options)
        with encoder.open_file(folder / "bare.mp4"):
            video.add_frames(grids)

    return encode


def with_our_settings(setup: Callable[..., Job], *arguments: Any) -> Job:
    """For the peers that write through moviepy, and have no option for it."""
    from moviepy import VideoClip

    flags = [text for name, value in X264.items() for text in (f"-{name}", str(value))]
    VideoClip.write_videofile = functools.partialmethod(
        VideoClip.write_videofile, ffmpeg_params=flags
    )
    return setup(*arguments)


class GymPlayback(gymnasium.vector.VectorEnv):
    """One batched env, so that no peer pays for stepping each env in Python."""

    render_mode = "rgb_array"

    def __init__(self, frames: np.ndarray) -> None:
        self.frames, self.time, self.num_envs = frames, 0, frames.shape[1]
        self.metadata = {
            "render_fps": FPS,
            "autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP,
        }
        self.zeros = np.zeros(self.num_envs, bool)

    def reset(self, **options: Any) -> Any:
        return self.zeros, {}

    def step(self, actions: Any) -> Any:
        self.time += 1
        return self.zeros, self.zeros, self.zeros, self.zeros, {}

    def render(self) -> Any:
        return list(self.frames[self.time])


def gymnasium_record_video(frames: np.ndarray, folder: Path, steps: int) -> Job:
    env = gymnasium.wrappers.vector.RecordVideo(
        GymPlayback(frames), str(folder / "videos"), video_aspect_ratio=frames.shape[3:1:-1]
    )

    def record() -> None:
        env.reset()
        for _ in range(steps):
            env.step(None)
        env.close()

    return record


def sb3(frames: np.ndarray, folder: Path, steps: int) -> Job:
    source = GymPlayback(frames)

    class Member(gymnasium.Env):
        render_mode, metadata = "rgb_array", source.metadata
        observation_space = action_space = gymnasium.spaces.Discrete(2)

    class Batched(DummyVecEnv):
        def reset(self) -> Any:
            return source.zeros

        def step_wait(self) -> Any:
            return source.step(None)[1:]

        def get_images(self) -> Any:
            return source.render()

    env = VecVideoRecorder(
        Batched([Member] * source.num_envs), str(folder), lambda step: step == 0, steps + 1
    )

    def record() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            env.reset()
            for _ in range(steps):
                env.step(None)
            env.close()

    return record
