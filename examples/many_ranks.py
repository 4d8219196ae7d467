"""Every rank records to one folder: `torchrun --nproc-per-node 2 examples/many_ranks.py`."""

import os

from torchrl.envs import GymEnv

from torchrec_video import Recorder

recorder = Recorder("videos/ranks", render=True, episode_trigger=2, max_size=300)
env = GymEnv("CartPole-v1", render_mode="rgb_array").append_transform(recorder)
env.set_seed(int(os.environ.get("RANK", 0)))
for _ in range(3):
    env.rollout(200)
env.close()

for clip in recorder.dump():
    print(clip.path)
