"""Nine Gymnasium envs, stepped as a batch, to one grid video."""

import os
import shlex
import sys

import torch
from torchrl.envs import GymEnv, SerialEnv
from tqdm import tqdm

from torchrec_video import Camera, Grid, Label, Outcome, Recorder

STEPS = 250

# CartPole draws with SDL, which complains on a server that has no screen and no sound.
os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")

recorder = Recorder(
    "videos",
    "demo",
    render=True,
    in_keys=Camera("pixels", size=(200, 300)),
    layout=Grid(padding=2),
    overlays=[Label(), Outcome()],
)
env = SerialEnv(9, lambda: GymEnv("CartPole-v1", render_mode="rgb_array"))
env = env.append_transform(recorder)
env.set_seed(0)

data = env.reset()
for _ in tqdm(range(STEPS), "Recording nine CartPoles"):
    # Push towards the lean, with enough noise that the poles sometimes fall.
    lean = data["observation"][:, 2:].sum(1) + 0.7 * torch.randn(9)
    data["action"] = torch.stack([lean < 0, lean >= 0], 1).long()
    _, data = env.step_and_maybe_reset(data)

(clip,) = recorder.dump()
env.close()
print(f"Recorded {clip.path}")
python = shlex.quote(os.path.relpath(sys.executable))
print(f"To watch it in the gallery, run:\n  {python} -m torchrec_video serve videos")
