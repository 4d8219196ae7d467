"""Eight Hoppers record only their states. Their falls are drawn in another process."""

import sys

import gymnasium

from torchrec_video import Event, Keep, Recorder, Replay

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 400

fell = Event("terminated", before=100, after=0, limit=2, per=200, name="fell")
recorder = Recorder(
    "videos/hoppers",
    render=Replay.mujoco(camera="track", size=256),
    event_trigger=fell,
    data=["action", "reward_*"],
    keep=Keep(last=4),
)
envs = recorder.wrap(gymnasium.make_vec("Hopper-v5", 8, "sync", healthy_angle_range=(-1.2, 1.2)))
envs.reset(seed=0)
envs.action_space.seed(0)
for _ in range(STEPS):
    envs.step(envs.action_space.sample())
envs.close()

for clip in recorder.dump():
    height = clip.data()["state/qpos"][-1, 1]
    print(f"env {clip.env} fell at step {clip.step}, at a height of {height:.2f} m  {clip.path}")
