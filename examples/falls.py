"""1,024 balancing poles in pure torch, of which a few fall. Only the falls are encoded."""

import sys

import torch

from torchrec_video import Event, Keep, Label, Outcome, Recorder

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
ENVS, SIDE, DT = 1024, 64, 1 / 30

recorder = Recorder(
    "videos/falls",
    event_trigger=Event(lambda step: step["angle"].abs() > 0.6, before=60, after=20, name="fell"),
    keep=Keep(last=8),
    info={"angle": "angle"},
    overlays=[Label("env", "step"), Outcome()],
    format="gif",
)

torch.manual_seed(0)
torch.set_default_device(torch.accelerator.current_accelerator(check_available=True) or "cpu")
y, x = torch.meshgrid(
    torch.linspace(1.1, -0.1, SIDE), torch.linspace(-0.6, 0.6, SIDE), indexing="ij"
)
sky = torch.where(
    y[..., None] < 0, torch.tensor([70, 90, 60]), torch.tensor([205, 225, 240])
).float()
POLE = torch.tensor([190.0, 70, 40])


def paint(angle):
    sin, cos = angle.sin()[:, None, None], angle.cos()[:, None, None]
    along, across = x * sin + y * cos, (x * cos - y * sin).abs()
    cover = ((0.05 - across) * SIDE).clamp(0, 1) * ((along > 0) & (along < 0.58))
    return sky.lerp(POLE, cover[..., None]).byte()


PICTURES = paint(torch.linspace(-1.6, 1.6, 641))


def draw(angle):
    return PICTURES.index_select(0, (angle * 200 + 320).round().long().clamp(0, 640))


angle, speed = torch.zeros(ENVS), torch.zeros(ENVS)
recorder.add(draw(angle))
for _ in range(STEPS):
    # The motor is weak, so a run of gusts from one side can be too much for it.
    motor = (-9 * angle - 1.5 * speed).clamp(-1.25, 1.25)
    speed = speed + (4 * angle.sin() + motor) * DT + 0.03 * torch.randn(ENVS)
    angle = angle + speed * DT
    flat = angle.abs() > 1.5
    values = {"angle": angle}
    angle, speed = angle * ~flat, speed * ~flat  # a fallen pole is set up again within the step
    recorder.add(draw(angle), reward=1.0 * ~flat, terminated=flat, first=flat, values=values)

for clip in recorder.dump():
    print(f"env {clip.env:4} fell at step {clip.step:3}  {clip.path}")
print(recorder.stats)
torch.set_default_device(None)
