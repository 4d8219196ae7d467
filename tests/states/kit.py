"""Small recordings of states, and a small MuJoCo env that can change all that it shows."""

import gymnasium
import numpy as np

from tests.wrong_pixels import MAX_WRONG, wrong_pixels
from torchrec_video import Recorder

TABLE = """<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual>
<asset><texture name="cloth" type="2d" builtin="flat" rgb1="0 0 1" width="64" height="64"/>
<material name="cloth" texture="cloth"/></asset>
<worldbody><light pos="0 0 3"/><camera pos="0 0 3"/>
<geom type="plane" size="1 1 1" material="cloth"/>
<site pos="-.5 0 0" size=".2" rgba="0 1 0 1"/>{}</worldbody></mujoco>"""
PUCK = '<body pos="0 0 1"><freejoint/><geom type="{}" size=".3 .2 .2" rgba="1 0 0 1"/></body>'


def flat(side=8):
    """A closure, as the drawing process should not need these tests, which import torch."""
    return lambda state: np.full((side, side, 3), state, np.uint8)


def record(folder, replay, episodes=1, steps=3, **options):
    recorder = Recorder(folder, render=replay, **{"per_episode": True, "format": "png"} | options)
    for episode in range(episodes):
        recorder.add(np.array([1.0, episode, 0]))
        for t in range(1, steps + 1):
            recorder.add(np.array([1.0, episode, t]), reward=episode, terminated=t == steps)
    return recorder


class Table(gymnasium.Env):
    """A puck falls for two steps. `edit(env)` is called after each reset and step."""

    observation_space = action_space = gymnasium.spaces.Box(-9, 9, (1,), float)
    render_mode = "rgb_array"

    def __init__(self, edit=lambda env: None, steps=2):
        self.edit, self.steps, self.episode = edit, steps, -1
        self.compile(PUCK.format("box"))

    def compile(self, bodies):
        import mujoco

        self.model = mujoco.MjModel.from_xml_string(TABLE.format(bodies))
        self.data = mujoco.MjData(self.model)

    def reset(self, seed=None, options=None):
        import mujoco

        mujoco.mj_resetData(self.model, self.data)
        self.episode, self.t = self.episode + 1, 0
        self.edit(self)
        return np.zeros(1), {}

    def step(self, action):
        import mujoco

        mujoco.mj_step(self.model, self.data, 20)
        self.t += 1
        self.edit(self)
        return np.zeros(1), float(self.episode), self.t == self.steps, False, {}

    def render(self):
        import mujoco

        mujoco.mj_forward(self.model, self.data)
        with mujoco.Renderer(self.model, 48, 48) as renderer:
            renderer.update_scene(self.data, 0)
            return renderer.render()


def play(env, episodes, render=None):
    """What `render` gives for each frame of whole episodes."""
    pictures = []
    for _ in range(episodes):
        env.reset()
        pictures.append(render and render())
        for _ in range(env.unwrapped.steps):
            env.step(np.zeros(1))
            pictures.append(render and render())
    return pictures


def frames_of(clips):
    return [frame for clip in clips for frame in clip.frames().permute(0, 2, 3, 1).numpy()]


def matches(first, second):
    """For each pair of frames."""
    return [wrong_pixels(*pair).sum() <= MAX_WRONG for pair in zip(first, second, strict=True)]
