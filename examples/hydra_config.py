"""A recorder from a Hydra config. Try `python examples/hydra_config.py recorder.envs=[0,2]`."""

import sys
from pathlib import Path

import hydra
from torchrl.envs import GymEnv, SerialEnv

with hydra.initialize_config_dir(str(Path(__file__).absolute().parent), version_base=None):
    config = hydra.compose("hydra_config", sys.argv[1:])

recorder = hydra.utils.instantiate(config.recorder)
env = SerialEnv(4, lambda: GymEnv(config.env, render_mode="rgb_array")).append_transform(recorder)
env.rollout(config.steps, break_when_any_done=False)
print(recorder.dump()[0].path)
env.close()
