"""The README's animation: four Atari games with labels, outcomes and reward curves."""

import ale_py
import gymnasium
from torchrl.envs import GymEnv, SerialEnv, StepCounter

from torchrec_video import Grid, Label, Outcome, Plot, Recorder

gymnasium.register_envs(ale_py)
GAMES = ["MsPacman", "SpaceInvaders", "Qbert", "Breakout"]

recorder = Recorder(
    "videos",
    "atari",
    layout=Grid(columns=4, padding=4),
    overlays=[Label(), Outcome(), Plot()],
    skip=2,
    fps=15,
    format="gif",
)
options = {
    "from_pixels": True,
    "frame_skip": 4,
    "full_action_space": True,
    "categorical_action_encoding": True,
}
env = SerialEnv(4, [lambda game=game: GymEnv(f"ALE/{game}-v5", **options) for game in GAMES])
env = env.append_transform(StepCounter(230)).append_transform(recorder)
env.set_seed(0)

recorder.enabled = False  # the opening jingles
data = env.reset()
for step in range(250):
    recorder.enabled = step >= 100
    _, data = env.step_and_maybe_reset(env.rand_action(data))
print(recorder.dump()[0].path)
env.close()
