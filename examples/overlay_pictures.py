"""The manual's picture of each overlay, from one stored Atari rollout."""

import ale_py
import gymnasium
import torch
from PIL import Image
from torchrl.envs import GymEnv, SerialEnv

from torchrec_video import (
    Camera,
    Grid,
    Label,
    Outcome,
    Plot,
    Recorder,
    compose_frame_grid,
    write_png,
)

gymnasium.register_envs(ale_py)
torch.manual_seed(0)
env = SerialEnv(4, lambda: GymEnv("ALE/MsPacman-v5", from_pixels=True, frame_skip=4))
env.set_seed(0)
rollout = env.rollout(128)
env.close()
rollout["next", "terminated"][0, -1] = rollout["next", "truncated"][2, -1] = True  # to show both


def last_frame(overlay, size=(210, 160)):
    recorder = Recorder(
        "videos/overlays",
        in_keys=Camera("pixels", size=size),
        layout=Grid(columns=4, padding=4),
        overlays=overlay,
        step_trigger=lambda step: step == 127,
        format="png",
    )
    recorder(rollout)
    return Image.open(next(recorder.dump()[0].path.glob("*.png")))


labels = compose_frame_grid([last_frame(Label(), 64), last_frame(Label())], "vertical")
print(write_png(torch.cat([labels[:68], labels[210:]]), "videos/label.png"))
print(write_png(last_frame(Outcome()), "videos/outcome.png"))
print(write_png(last_frame(Plot()), "videos/plot.png"))
