"""The manual's picture of each overlay, on tiles of 512 and 64 pixels, from a stored rollout."""

import ale_py
import gymnasium
import torch
from torch.nn.functional import adaptive_avg_pool2d, pad
from torchrl.envs import GymEnv, SerialEnv

from torchrec_video import (
    Bars,
    Camera,
    Draw,
    Grid,
    Heatmap,
    Label,
    Outcome,
    Plot,
    Recorder,
    Text,
    compose_frame_grid,
    write_png,
)

STEPS = 128

gymnasium.register_envs(ale_py)
torch.manual_seed(0)
env = SerialEnv(7, lambda: GymEnv("ALE/MsPacman-v5", from_pixels=True, frame_skip=4))
env.set_seed(0)
rollout = env.rollout(STEPS + 1)
env.close()

# These stand in for a policy's outputs: random values, and attention to whatever has moved.
rollout["value"] = torch.randn(7, STEPS + 1, 1).cumsum(1)
rollout["q"] = torch.randn(7, STEPS + 1, 5)
gray = rollout["pixels"].float().mean(-1)
rollout["attention"] = adaptive_avg_pool2d((gray - gray.roll(1, 1)).abs(), 12)
ended = rollout[:, :STEPS].clone()
ended["next", "terminated"][0::3, -1] = ended["next", "truncated"][2::3, -1] = True


def lives_bar(tiles, lives):
    side = tiles.shape[-1]
    for tile, left in zip(tiles, lives.flatten().nan_to_num(), strict=True):
        tile[:, : side // 16, : int(side * left / 3)] = torch.tensor([0, 220, 90]).view(3, 1, 1)


def last_frame(overlays, size, envs):
    recorder = Recorder(
        "videos/overlays",
        in_keys=Camera("pixels", size=size),
        envs=envs,
        layout=Grid(columns=1, padding=10),
        overlays=overlays,
        step_trigger=lambda step: step == STEPS - 1,
        format="png",
    )
    recorder(ended if overlays == Outcome() else rollout)
    return recorder.dump()[0].frames()[0]


rollout["next", "lives"] = torch.tensor([2, 3, 1, 2, 3, 3, 1]).view(7, 1).expand(7, STEPS + 1)
PICTURES = {
    "label": Label("env", "step", "return", "action"),
    "text": [Text("PPO, seed 3"), Text("Eat the dots", where="below")],
    "outcome": Outcome(),
    "plot": [Plot(), Plot("value")],
    "bars": Bars("q", labels=["stay", "up", "right", "left", "down"]),
    "heatmap": Heatmap("attention"),
    "draw": Draw(lives_bar, "lives"),
}
for name, overlays in PICTURES.items():
    small_tiles = 6 if name == "text" else 7  # a band makes them taller
    both = [last_frame(overlays, 512, 1), last_frame(overlays, 64, small_tiles)]
    both[0] = pad(both[0], (0, 10))
    picture = compose_frame_grid(both, "horizontal")[:, : 512 + 10 + 64]
    print(write_png(picture, f"videos/{name}.png"))
