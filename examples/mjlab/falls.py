"""Go1 robots with no camera flail until they fall. It needs mjlab, and runs on a CPU too."""

import mjlab.tasks  # noqa: F401
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

from torchrec_video import Event, Label, Outcome, Recorder, Replay

device = "cuda" if torch.cuda.is_available() else "cpu"
cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
cfg.scene.num_envs = 4096 if device == "cuda" else 16
cfg.viewer.elevation, cfg.viewer.distance = -20, 1.5
twist = cfg.commands["twist"]  # a brisk command, whose arrow is easy to see
twist.ranges.lin_vel_x, twist.rel_standing_envs = (0.8, 1.0), 0
twist.viz.scale, twist.viz.z_offset = 0.9, 0.2
env = ManagerBasedRlEnv(cfg, device)

fell = Event("terms/termination", before=100, after=0, limit=2, per=2000, name="fell")
recorder = Recorder(
    "videos/go1",
    render=Replay.mujoco(size=(280, 480)),
    event_trigger=fell,
    data=["action", "terms"],
    overlays=[Label("env", "step"), Outcome()],
)
env = recorder.wrap(env)

env.reset(seed=0)
for step in range(200):
    env.step(step / 25 * torch.randn(env.action_space.shape, device=device))
env.close()
print(dict(recorder.stats.counts))
for clip in recorder.dump():
    rewards = {name: x[-1] for name, x in clip.data().items() if name.startswith("terms/reward/")}
    worst = min(rewards, key=rewards.__getitem__)
    print(f"env {clip.env}: {clip.cause} at step {clip.step}, lowest in {worst}  {clip.path}")
