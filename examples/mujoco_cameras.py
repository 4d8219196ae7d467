"""MuJoCo from two cameras, and then as colour, depth and segmentation side by side."""

import os
import sys

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "osmesa")  # or "egl" with a GPU

# TorchRL first: the Triton that it loads crashes if OSMesa's LLVM is already there.
from torchrl.envs import GymWrapper, SerialEnv

# isort: split
import gymnasium
import mujoco

from torchrec_video import Camera, Label, Outcome, Plot, Recorder

SIDE = 240


class Views(gymnasium.Wrapper):
    """`render()` returns a mapping of the cameras that were asked for."""

    render_mode = "rgb_array"

    def __init__(self, names):
        super().__init__(gymnasium.make("Hopper-v5"))
        self.names = names
        self.renderer = mujoco.Renderer(self.unwrapped.model, SIDE, SIDE)
        self.front = mujoco.MjvCamera()
        self.front.type, self.front.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, 2
        self.front.azimuth, self.front.elevation, self.front.distance = 130, -15, 3.2

    def render(self):
        return {name: self.view(name) for name in self.names}

    def view(self, name):
        self.renderer.disable_depth_rendering()
        self.renderer.disable_segmentation_rendering()
        if name == "depth":
            self.renderer.enable_depth_rendering()
        if name == "parts":
            self.renderer.enable_segmentation_rendering()
        self.renderer.update_scene(self.unwrapped.data, "track" if name == "side" else self.front)
        return self.renderer.render()

    def close(self):
        self.renderer.close()
        super().close()


def record(tag, cameras):
    overlays = [Label("camera", "step", "return"), Outcome(), Plot()]
    recorder = Recorder(
        "videos", tag, render=True, in_keys=cameras, layout="vertical", overlays=overlays, fps=25
    )
    env = SerialEnv(2, lambda: GymWrapper(Views([camera.key for camera in cameras])))
    env = env.append_transform(recorder)
    env.set_seed(0)
    env.rollout(30, break_when_any_done=False)
    print(recorder.dump()[0].path)
    env.close()


record("two_cameras", [Camera("side"), Camera("front")])
record(
    "three_kinds",
    [
        Camera("front"),
        Camera("depth", kind="depth", range=(2, 8)),
        Camera("parts", kind="segmentation"),
    ],
)
