"""Scalars and videos in one offline wandb run. Upload it later with `wandb sync`."""

import os

os.environ["WANDB_ERROR_REPORTING"] = "false"

import wandb
from torchrl.envs import GymEnv

from torchrec_video import Recorder

run = wandb.init(project="torchrec_video", mode="offline", dir="runs")
recorder = Recorder(run, "eval/video", render=True)
env = GymEnv("CartPole-v1", render_mode="rgb_array").append_transform(recorder)

for step in (1000, 2000, 3000):
    rollout = env.rollout(200)
    recorder.dump(step=step)
    run.log({"eval/return": rollout["next", "reward"].sum()}, step=step)

env.close()  # before the run finishes, so that the last clip can still go in
run.finish()
