"""Really rendered frames, kept on disk, and an env that plays them back."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import EnvBase

CACHE = Path(__file__).with_name(".frames")
ATARI_GAME = "ALE/SpaceInvaders-v5"


def cheetahs(steps: int, envs: int, side: int) -> np.ndarray:
    """`[steps, envs, side, side, 3]`. Each env is another stretch of one run, rendered at 256."""
    track = _track("HalfCheetah-v5", 2 * steps, width=256, height=256)
    shrink = 256 // side
    if shrink > 1:
        track = track.reshape(-1, side, shrink, side, shrink, 3).mean((2, 4)).round().astype("u1")
    return _stretches(track, steps, envs)


def atari(steps: int, envs: int) -> np.ndarray:
    return _stretches(_track(ATARI_GAME, envs * steps), steps, envs)


def _stretches(track: np.ndarray, steps: int, envs: int) -> np.ndarray:
    starts = np.linspace(0, len(track) - steps, envs).astype(int)
    return track[np.arange(steps)[:, None] + starts]


def _track(name: str, length: int, **options: int) -> np.ndarray:
    file = CACHE / f"{name.replace('/', '_')}_{length}.npy"
    if not file.exists():
        if sys.platform == "linux":
            os.environ.setdefault("MUJOCO_GL", "osmesa")
        import ale_py
        import gymnasium

        gymnasium.register_envs(ale_py)
        env = gymnasium.wrappers.Autoreset(gymnasium.make(name, render_mode="rgb_array", **options))
        env.reset(seed=0)
        env.action_space.seed(0)
        frames = []
        for _ in range(length):
            env.step(env.action_space.sample())
            frames.append(env.render().copy())
        env.close()
        CACHE.mkdir(exist_ok=True)
        np.save(file, np.stack(frames))
    return np.load(file)


class Playback(EnvBase):
    """Shows `frames[0]` at a reset and the next frame at each step, round and round."""

    def __init__(self, frames: np.ndarray, episode_length: int = 10**9) -> None:
        envs = frames.shape[1]
        super().__init__(batch_size=[envs])
        self.frames, self.time, self.episode_length = torch.from_numpy(frames), 0, episode_length
        pixels = Unbounded(frames.shape[1:], dtype=torch.uint8)
        self.observation_spec = Composite(pixels=pixels, shape=[envs])
        self.action_spec = Bounded(0, 1, (envs, 1))
        self.reward_spec = Unbounded((envs, 1))

    def _reset(self, tensordict: TensorDict | None) -> TensorDict:
        self.time = 0
        return TensorDict(pixels=self.frames[0], batch_size=self.batch_size)

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self.time += 1
        return TensorDict(
            pixels=self.frames[self.time % len(self.frames)],
            reward=tensordict["action"],
            done=torch.full((*self.batch_size, 1), self.time >= self.episode_length),
            batch_size=self.batch_size,
        )

    def _set_seed(self, seed: int) -> None:
        pass


def policy_outputs(steps: int, envs: int) -> list[dict[str, torch.Tensor]]:
    """For each step, six action values and an 8x8 map that drift, as a network's would."""
    random = torch.Generator().manual_seed(0)
    start = torch.randn(envs, 70, generator=random)
    walk = start + 0.1 * torch.randn(steps, envs, 70, generator=random).cumsum(0)
    return [{"q": x[:, :6], "attention": x[:, 6:].softmax(1).view(-1, 8, 8)} for x in walk]


def play(env: EnvBase, steps: int, outputs: Sequence[dict[str, torch.Tensor]] = ()) -> None:
    data = env.reset()
    for step in range(steps):
        if outputs:
            data.update(outputs[step])
        _, data = env.step_and_maybe_reset(env.rand_action(data))
