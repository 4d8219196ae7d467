"""Each recorder, set up on the same frames. What is returned runs it to a finished MP4."""

import contextlib
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecVideoRecorder
from torchcodec.encoders import Encoder
from torchrl.record import CSVLogger, VideoRecorder

from benchmarks.footage import Playback, play
from torchrec_video import Encoding, Recorder
from torchrec_video.encode.encoding import Stream, video_arguments

FPS = 30
Job = Callable[[], None]


def grid_of(batch: np.ndarray) -> np.ndarray:
    """`[3, H, W]` from a square number of images."""
    side, (_, height, width, _) = math.isqrt(len(batch)), batch.shape
    cells = batch.reshape(side, side, height, width, 3)
    return cells.transpose(4, 0, 2, 1, 3).reshape(3, side * height, side * width)


def ours(frames: np.ndarray, folder: Path, steps: int, **options: Any) -> Job:
    env = Playback(frames, options.pop("episode_length", 10**9))
    env = env.append_transform(Recorder(folder, fps=FPS, **options))
    return lambda: play(env, steps) or env.close()


def torchrl(frames: np.ndarray, folder: Path, steps: int) -> Job:
    recorder = VideoRecorder(CSVLogger("run", folder, "mp4"), "video", skip=1, fps=FPS)
    env = Playback(frames).append_transform(recorder)
    return lambda: play(env, steps) or recorder.dump()


def bare_encoder(frames: np.ndarray, folder: Path, steps: int) -> Job:
    grids = torch.from_numpy(np.ascontiguousarray([grid_of(batch) for batch in frames]))
    height, width = grids.shape[2:]
    arguments = video_arguments(Encoding(), "mp4", Stream(height, width, FPS))

    def encode() -> None:
        encoder = Encoder()
        video = encoder.add_video(height=height, width=width, frame_rate=FPS, **arguments)
        with encoder.open_file(folder / "bare.mp4"):
            video.add_frames(grids)

    return encode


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
