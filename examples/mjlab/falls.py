"""Go1 robots with no camera flail until they fall. It needs mjlab, and runs on a CPU too."""

import mjlab.tasks  # noqa: F401
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

from torchrec_video import Event, Label, Outcome, Recorder, Replay

device = "cuda" if torch.cuda.is_available() else "cpu"
cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
cfg.scene.num_envs = 4096 if device == "cuda" else 16
cfg.viewer.elevation, cfg.viewer.distance = -25, 1.4
env = ManagerBasedRlEnv(cfg, device)

fell = Event("terminated", before=100, after=0, limit=2, per=2000, name="fell")
recorder = Recorder(
    "videos/go1",
    render=Replay.mujoco(size=(240, 400)),
    event_trigger=fell,
    data="action",
    overlays=[Label("env", "step"), Outcome()],
)
env = recorder.wrap(env)

env.reset(seed=0)
for step in range(200):
    env.step(step / 25 * torch.randn(env.action_space.shape, device=device))
env.close()
for clip in recorder.dump():
    print(f"env {clip.env} fell at step {clip.step}  {clip.path}")
