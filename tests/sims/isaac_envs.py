"""Isaac Lab's own tasks, and some changed ones, on a CPU."""

import importlib

import gymnasium
import torch


def config(task, envs=4):
    importlib.import_module("isaaclab_tasks")
    from isaaclab_tasks.utils import parse_env_cfg

    cfg = parse_env_cfg(task, device="cpu", num_envs=envs)
    cfg.seed = 0
    return cfg


def make(task, cfg=None):
    return gymnasium.make(task, cfg=cfg or config(task))


def rough_ant(envs=4, terrain=None):
    """`Isaac-Ant` on stairs and blocks, with a velocity command and a contact sensor."""
    from isaaclab.envs import mdp
    from isaaclab.managers import TerminationTermCfg
    from isaaclab.sensors import ContactSensorCfg
    from isaaclab.terrains.config.rough import ROUGH_TERRAINS_CFG
    from isaaclab.utils import configclass, replace

    @configclass
    class Commands:
        twist = mdp.UniformVelocityCommandCfg(
            asset_name="robot",
            resampling_time_range=(10, 10),
            debug_vis=True,
            ranges=mdp.UniformVelocityCommandCfg.Ranges((0.5, 1), (-1, 1), (-1, 1)),
        )

    cfg = config("Isaac-Ant", envs)
    cfg.commands = Commands()
    small = {"num_rows": 2, "num_cols": 4, "border_width": 4.0, "seed": 0, "curriculum": True}
    cfg.scene.terrain.terrain_type = "generator"
    cfg.scene.terrain.terrain_generator = replace(ROUGH_TERRAINS_CFG, **small | (terrain or {}))
    cfg.scene.robot.spawn.activate_contact_sensors = True
    cfg.scene.feet = ContactSensorCfg(prim_path="{ENV_REGEX_NS}/Robot/[^/]*_foot")
    physics = cfg.sim.physics.solver_cfg
    physics.use_mujoco_contacts, physics.njmax, physics.nconmax = False, 400, 100
    cfg.terminations.torso_height = None  # it goes by the height above the world's origin
    cfg.terminations.tipped = TerminationTermCfg(mdp.bad_orientation, {"limit_angle": 1.0})
    return make("Isaac-Ant", cfg)


def flail(env, steps, strength=1.0, period=10, after_step=lambda: None):
    """Returns the observations and rewards."""
    random, returned = torch.Generator().manual_seed(0), []
    env.reset(seed=0)
    for step in range(steps):
        with torch.inference_mode():  # as under rsl_rl
            if not step % period:
                action = strength * torch.randn(env.action_space.shape, generator=random)
            observation, reward, *_ = env.step(action)
        returned.append((observation["policy"].tolist(), reward.tolist()))
        after_step()
    return returned
