"""A job for the stand-in: real Go1s on `cuda:0`. It prints what a steady step costs the device."""

import json

import mjlab.tasks  # noqa: F401
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

from tests.cuda_stand_in.log import log
from torchrec_video.launch import default

default.GRID_GAPS = 1800, 1800  # or a second grid would follow the first at once, as this is slow
cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1")
cfg.scene.num_envs, cfg.seed, cfg.decimation = 4, 0, 1
cfg.terminations["fell_over"].params["limit_angle"] = 0.1
env, last_states, launches, waits = ManagerBasedRlEnv(cfg, "cuda:0"), [], [], []
reset = env._reset_idx


def noting_reset(envs):
    last_states.extend(env.sim.data.qpos[envs].tolist())
    reset(envs)


env._reset_idx = noting_reset
env.reset()
for step in range(240):
    action = 3 * torch.randn(4, 12, device="cuda:0")
    log.clear()
    env.step(action)
    if step > 205:  # the first grid is over
        launches.append(log.own_launches())
        waits += log.own_waits()
env.close()
usual = sorted(launches, key=len)[len(launches) // 2]
print(json.dumps({"launches": usual, "waits": waits, "last states": last_states}))
