"""Watch a TorchRL collector's batches of states, with nothing inside the env."""

import math

from PIL import Image, ImageDraw
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, SerialEnv

from torchrec_video import Event, Recorder, Replay


def draw(state):
    position, _, angle, _ = state
    picture, x = Image.new("RGB", (256, 192), (205, 225, 240)), 128 + 50 * position
    pen = ImageDraw.Draw(picture)
    pen.rectangle((x - 20, 160, x + 20, 176), (40, 40, 40))
    pen.line((x, 160, x + 120 * math.sin(angle), 160 - 120 * math.cos(angle)), (190, 70, 40), 7)
    return picture


env = SerialEnv(8, lambda: GymEnv("CartPole-v1"))
env.set_seed(0)
collector = Collector(env, env.rand_action, frames_per_batch=8 * 32, total_frames=8 * 128)
fell = Event("terminated", before=40, after=0, limit=1, per=50, name="fell")
replay = Replay(draw, state="observation")
with Recorder(
    "videos/collector", render=replay, event_trigger=fell, data="action", fps=50
) as recorder:
    for batch in collector:
        recorder(batch)  # and then train on it
collector.shutdown()

for clip in recorder.dump():
    print(f"env {clip.env} fell at step {clip.step:3}  {clip.path}")
