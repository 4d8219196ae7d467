"""Isaac Lab's ants flail on stairs and blocks until they tip over. It runs on a CPU too."""

import gymnasium
import torch
from isaaclab.envs import mdp
from isaaclab.managers import TerminationTermCfg
from isaaclab.terrains.config.rough import ROUGH_TERRAINS_CFG
from isaaclab.utils import configclass, replace
from isaaclab_tasks.utils import parse_env_cfg

from torchrec_video import Event, Label, Outcome, Recorder, Replay


@configclass
class Commands:
    twist = mdp.UniformVelocityCommandCfg(
        asset_name="robot",
        resampling_time_range=(10, 10),
        ranges=mdp.UniformVelocityCommandCfg.Ranges((1, 2), (-1, 1), (-1, 1)),
        debug_vis=True,
    )


def rough_ants(envs, device):
    """`Isaac-Ant`, which walks on flat ground and has no command."""
    cfg = parse_env_cfg("Isaac-Ant", device=device, num_envs=envs)
    cfg.seed, cfg.commands = 0, Commands()
    cfg.scene.terrain.terrain_type = "generator"
    cfg.scene.terrain.terrain_generator = replace(
        ROUGH_TERRAINS_CFG, num_rows=2, num_cols=4, curriculum=True, seed=0
    )
    solver = cfg.sim.physics.solver_cfg
    solver.use_mujoco_contacts, solver.njmax, solver.nconmax = False, 400, 100
    cfg.terminations.torso_height = None  # it goes by the height above the world's origin
    cfg.terminations.tipped = TerminationTermCfg(mdp.bad_orientation, {"limit_angle": 1.5})
    return cfg


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    env = gymnasium.make("Isaac-Ant", cfg=rough_ants(4096 if device == "cuda" else 8, device))

    fell = Event("terms/termination", before=100, after=0, limit=2, per=2000, name="fell")
    recorder = Recorder(
        "videos/ant",
        render=Replay.mujoco(size=(280, 480)),
        event_trigger=fell,
        data=["action", "terms"],
        overlays=[Label("env", "step"), Outcome()],
    )
    env = recorder.wrap(env)

    env.reset(seed=0)
    for _ in range(15):
        action = 2 * torch.randn(env.action_space.shape, device=device)
        for _ in range(10):
            env.step(action)
    env.close()
    print(dict(recorder.stats.counts))
    for clip in recorder.dump():
        print(f"env {clip.env}: {clip.cause} at step {clip.step}  {clip.path}")
