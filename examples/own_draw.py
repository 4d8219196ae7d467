"""4,096 poles in torch ops, with no renderer. A few lines of Pillow draw the ones that fall."""

import math

import torch
from PIL import Image, ImageDraw

from torchrec_video import Event, Recorder, Replay

ENVS, DT = 4096, 1 / 30


def draw(state):
    picture, angle = Image.new("RGB", (256, 192), (205, 225, 240)), float(state["angle"])
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 170, 256, 192), (70, 90, 60))
    pen.line((128, 170, 128 + 120 * math.sin(angle), 170 - 120 * math.cos(angle)), (190, 70, 40), 9)
    return picture


torch.manual_seed(0)
fell = Event("terminated", before=60, after=0, limit=2, per=200, name="fell")
angle, speed = torch.zeros(ENVS), torch.zeros(ENVS)
with Recorder("videos/poles", render=Replay(draw), event_trigger=fell) as recorder:
    recorder.add({"angle": angle})
    for _ in range(600):
        motor = (-9 * angle - 1.5 * speed).clamp(-1.25, 1.25)
        speed = speed + (4 * angle.sin() + motor) * DT + 0.03 * torch.randn(ENVS)
        angle = angle + speed * DT
        flat = angle.abs() > 1.5
        angle, speed = angle * ~flat, speed * ~flat  # a fallen pole is set up again within the step
        recorder.add({"angle": angle}, reward=1.0 * ~flat, terminated=flat, first=flat)

for clip in recorder.dump():
    print(f"env {clip.env:4} fell at step {clip.step:3}  {clip.path}")
