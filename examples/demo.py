"""Nine Gymnasium envs, stepped as a batch, to one grid video."""

import torch
from torchrl.envs import GymEnv, SerialEnv
from tqdm import tqdm

from torchrec_video import Camera, Grid, Label, Outcome, Recorder

STEPS = 250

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
print(clip.path)
