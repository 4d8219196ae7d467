"""Two policies on the same seeds: a clip for each episode, their success rates, and two figures."""

import os
import subprocess
import sys

import gymnasium
import numpy as np

from torchrec_video import Recorder

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
ROUNDS, ENVS = int(sys.argv[1]) if len(sys.argv) > 1 else 2, 4
POLICIES = {
    "swing": lambda state: np.where(state[:, 1] < 0, 0, 2),  # push the way that it rolls
    "timid": lambda state: np.where(state[:, 0] > -0.45, 1, np.where(state[:, 1] < 0, 0, 2)),
}

clips = {}
for name, policy in POLICIES.items():
    recorder = Recorder(
        f"videos/evaluation/{name}",
        per_episode=True,
        episode_trigger="reset",  # envs that finish early start further episodes, which get no clip
        success="terminated",
        filename="seed{seed}_{success}",
    )
    envs = gymnasium.make_vec("MountainCar-v0", ENVS, "sync", render_mode="rgb_array")
    envs = recorder.wrap(envs)
    for round in range(ROUNDS):
        state, _ = envs.reset(seed=round * ENVS)
        done = np.zeros(ENVS, bool)
        while not done.all():
            state, _, terminated, truncated, _ = envs.step(policy(state))
            done |= terminated | truncated
    envs.close()
    clips[name] = {clip.seed: clip for clip in recorder.dump()}
    print(f"{name}: {sum(c.success for c in clips[name].values())} of {len(clips[name])} succeed")

seed = min(clips["timid"], key=lambda seed: clips["timid"][seed].success)
pair = [*(str(each[seed].path) for each in clips.values()), "--mark-success", "--labels", *POLICIES]
command = [sys.executable, "-m", "torchrec_video"]
subprocess.run(
    [*command, "strip", *pair, "--height", "200", "--out", "videos/evaluation/strip.png"],
    check=True,
)
subprocess.run(
    [*command, "compare", *pair, "--force", "--out", "videos/evaluation/both.mp4"], check=True
)
