"""Stable-Baselines3's `learn`, with clips at the model's own count of steps."""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from torchrec_video import Label, Recorder, capped_cubic

recorder = Recorder(
    "videos/sb3",
    episode_trigger=capped_cubic,
    step=lambda: model.num_timesteps,
    overlays=Label("episode", "return"),
    max_size=600,
)
envs = recorder.wrap(make_vec_env("CartPole-v1", 4, seed=0))
model = PPO("MlpPolicy", envs, n_steps=128, seed=0, device="cpu")
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
envs.close()

for clip in recorder.dump():
    print(f"step {clip.step:6}  return {clip.episode_return:4.0f}  {clip.path}")
