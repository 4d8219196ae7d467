"""A slow-motion video and a picture of several poses, from a fall that is stored as states.

Pass a clip that has reward terms, as those of `torchrec-video run` do. Without one, a Hopper falls.
"""

import sys

import gymnasium
import numpy as np

from torchrec_video import Event, Plot, Recorder, Replay, redraw


def hoppers_fall():
    fell = Event("terminated", before=40, after=0, name="fell")
    recorder = Recorder(
        "videos/figures", render=Replay.mujoco(), event_trigger=fell, data="reward_*"
    )
    to_the_ground = {"healthy_angle_range": (-2, 2), "healthy_z_range": (0.3, 2)}
    env = recorder.wrap(gymnasium.make("Hopper-v5", **to_the_ground))
    env.reset(seed=0)
    while not env.step(np.array([0.02, 0.02, -0.1]))[2]:
        pass
    env.close()
    return recorder.dump()[0]


def make_figures(clip, rewards, size=(540, 1280)):
    camera = {"azimuth": 75, "elevation": -18}
    studio = Replay.mujoco(camera=camera, size=size, look="studio", markers=False)
    plot = Plot(rewards, where="below")
    print(redraw(clip, studio, out="videos/figures/poses.png", poses=6))
    print(redraw(clip, studio, out="videos/figures/slow.mp4", speed=0.25, overlays=plot))


if __name__ == "__main__":
    if sys.argv[1:]:
        make_figures(sys.argv[1], "terms/reward")
    else:
        make_figures(hoppers_fall(), "reward")
