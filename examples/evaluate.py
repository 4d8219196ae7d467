"""Two policies on the same seeds: a clip for each episode, their success rates, and two figures."""

import subprocess
import sys

import gymnasium
import numpy as np

from torchrec_video import Encoding, Recorder, Replay

ROUNDS, ENVS = int(sys.argv[1]) if len(sys.argv) > 1 else 2, 2
# Two checkpoints of a linear policy, from a random search. The last column is the bias.
POLICIES = {
    "early": [
        [0.17, -2.94, -0.16, -0.56, 0.10, -0.09, 0.12, -0.25, -0.25, -0.10, 0.02, -0.32],
        [-0.09, 1.29, 0.57, 1.19, 0.02, 0.24, -0.06, 0.12, 0.22, -0.16, -0.02, 0.28],
        [1.14, -0.77, -0.15, -1.48, 0.27, -0.50, -0.24, -0.05, 0.03, -0.14, 0.04, -1.12],
    ],
    "trained": [
        [-0.23, -5.36, -0.26, -0.81, 0.03, -0.05, 0.12, -0.14, -0.36, -0.10, 0.04, -0.01],
        [-0.62, 1.92, 0.52, 0.43, 0.30, 0.17, -0.11, 0.15, 0.27, -0.18, 0.00, 0.82],
        [1.69, -1.73, 0.29, -1.71, 0.09, -0.38, -0.22, -0.07, 0.03, 0.01, 0.01, -1.60],
    ],
}
# An episode ends after three seconds, or with the Hopper on the floor.
TASK = {"max_episode_steps": 375, "healthy_angle_range": (-2, 2), "healthy_z_range": (0.25, 9)}

clips = {}
for name, weights in POLICIES.items():
    recorder = Recorder(
        f"videos/evaluation/{name}",
        render=Replay.mujoco(camera="track", size=320),
        per_episode=True,
        episode_trigger="reset",  # envs that finish early start further episodes, which get no clip
        success=lambda step: step["x_position"] > 5,
        filename="seed{seed}_{success}",
        skip=5,
        encoding=Encoding(crf=14),  # sharp enough for a figure
    )
    envs = recorder.wrap(gymnasium.make_vec("Hopper-v5", ENVS, "sync", **TASK))
    for round in range(ROUNDS):
        state, _ = envs.reset(seed=round * ENVS)
        done = np.zeros(ENVS, bool)
        while not done.all():
            action = np.c_[state, np.ones(ENVS)] @ np.transpose(weights)
            state, _, terminated, truncated, _ = envs.step(action.clip(-1, 1))
            done |= terminated | truncated
    envs.close()
    clips[name] = {clip.seed: clip for clip in recorder.dump()}
    print(f"{name}: {sum(c.success for c in clips[name].values())} of {len(clips[name])} succeed")

labels = [
    f"{name.capitalize()} policy: {own[0].data()['state/qpos'][-1, 0]:.1f} m (goal: 5 m)"
    for name, own in clips.items()
]
pair = [*(str(own[0].path) for own in clips.values()), "--mark-success", "--labels", *labels]
for command, name, *options in (
    ["strip", "strip.png", "--at", "0s", "0.6s", "1.2s", "1.8s", "-1"],
    ["compare", "both.mp4", "--force", "--no-details", "--background", "white"],
):
    out = f"videos/evaluation/{name}"
    run = [sys.executable, "-m", "torchrec_video", command, *pair, *options, "--out", out]
    subprocess.run(run, check=True)
