"""The manual's picture of each overlay: on MuJoCo, a white scene, Atari and tiles of 64 pixels."""

import os

import ale_py
import gymnasium
import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d, pad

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
    write_png,
)

os.environ.setdefault("MUJOCO_GL", "osmesa")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
gymnasium.register_envs(ale_py)
STEPS, SIDE, GAP = 60, 320, 12
random = np.random.default_rng(0)


def play(name, policy, skipped=0, **options):
    """The pictures and rewards of the last steps of a short run."""
    env = gymnasium.make(name, render_mode="rgb_array", **options)
    state, _ = env.reset(seed=0)
    steps = []
    for step in range(skipped + STEPS):
        state, reward, *_ = env.step(policy(step, state))
        steps += [(env.render().copy(), reward)] if step >= skipped else []
    env.close()
    return steps


CAMERA = {"camera_name": "track", "width": SIDE, "height": SIDE}
hopper = play("Hopper-v5", lambda t, _: np.sin(t / 5 + np.array([0, 3, 1])) / 5, **CAMERA)
fallen = play("Hopper-v5", lambda t, _: np.array([-0.02, 0, 0]), skipped=150, **CAMERA)
pendulum = play("Pendulum-v1", lambda _, state: [2 * np.sign(state[2])], skipped=8)
atari = play("ALE/SpaceInvaders-v5", lambda t, _: [1, 4, 1, 5][t // 10 % 4], skipped=90)
# These stand in for a policy's outputs.
value, q = random.normal(0.2, 1, STEPS).cumsum(), np.array([0.4, 1.6, 0.9, -0.5])


def last_frame(steps, overlays, height, envs=1, end=None, **options):
    """Env `n` lags `n` steps behind. Its attention goes to whatever is red."""
    width = round(height * steps[0][0].shape[1] / steps[0][0].shape[0])
    recorder = Recorder(
        "videos/overlays",
        in_keys=Camera("pixels", size=(height, width)),
        layout=Grid(columns=min(envs, 2)),
        overlays=overlays,
        step_trigger=lambda step: step == STEPS - 2,
        format="png",
        **options,
    )
    for step in range(STEPS):
        times = np.maximum(step - np.arange(envs), 0)
        pictures = np.stack([steps[t][0] for t in times])
        red = torch.tensor(pictures[..., 0] / 255 - pictures[..., 1] / 255).relu()
        values = {"value": value[times], "q": np.stack([np.roll(q, n) for n in range(envs)])}
        values |= {"attention": adaptive_avg_pool2d(red, 24), "energy": 1 - times / 150}
        flags = {end or "terminated": np.full(envs, bool(end) and step == STEPS - 1)}
        rewards = {"reward": [steps[t][1] for t in times]}
        recorder.add(pictures, values=values, **(rewards | flags if step else {}))
    return recorder.dump()[0].frames()[0]


def side_by_side(name, frames):
    height = max(frame.shape[1] for frame in frames)
    padded = [pad(frame, (0, GAP, 0, height - frame.shape[1]), value=255) for frame in frames]
    print(write_png(torch.cat(padded, 2)[..., :-GAP], f"videos/{name}.png"))


def energy_bar(tiles, energy):
    side = tiles.shape[-1]
    for tile, left in zip(tiles, energy.flatten().nan_to_num(), strict=True):
        tile[:, : side // 32 + 1, : int(side * left)] = torch.tensor([0, 176, 130]).view(3, 1, 1)


PICTURES = {
    "label": Label("step", "return"),
    "text": [Text("PPO, seed 3"), Text("Keep going", where="below")],
    "plot": [Plot(), Plot("value")],
    "bars": Bars("q", labels=["stay", "fire", "right", "left"]),
    "heatmap": Heatmap("attention"),
    "draw": Draw(energy_bar, "energy"),
}
for name, overlays in PICTURES.items():
    large = [last_frame(steps, overlays, SIDE) for steps in (hopper, pendulum, atari)]
    side_by_side(name, [*large, last_frame(hopper, overlays, 64, 8 if name == "text" else 10)])

ENDINGS = {
    "terminated": (fallen, "terminated", None),
    "truncated": (hopper, "truncated", None),
    "success": (hopper, "truncated", lambda step: step["truncated"]),
    "failure": (fallen, "terminated", lambda step: np.zeros(1, bool)),
}
endings = [
    last_frame(steps, [Outcome(), Text(name, where="below")], SIDE, end=end, success=success)
    for name, (steps, end, success) in ENDINGS.items()
]
side_by_side("outcome", endings)
