"""Isaac Lab's own tasks, and some changed ones, on a CPU."""

import os
from pathlib import Path

import gymnasium
import torch

from tests.sims.isaac_assets import CRATE


def config(task, envs=4):
    from isaaclab_tasks.utils import parse_env_cfg

    cfg = parse_env_cfg(task, device="cpu", num_envs=envs)
    cfg.seed = 0
    return cfg


def make(task, cfg=None):
    cfg = cfg or config(task)
    return gymnasium.make(task, cfg=cfg)


def rough_ants(envs=8):
    """The example's, with a contact sensor."""
    from isaaclab.sensors import ContactSensorCfg

    from examples.isaac_lab.falls import rough_ants

    cfg = rough_ants(envs, "cpu")
    cfg.scene.robot.spawn.activate_contact_sensors = True
    cfg.scene.feet = ContactSensorCfg(prim_path="{ENV_REGEX_NS}/Robot/[^/]*_foot")
    return cfg


def promote(env, env_ids):
    """A curriculum that moves every env up, as short episodes cannot earn it."""
    env_ids = torch.arange(env.num_envs)[env_ids]
    up = torch.ones(len(env_ids), dtype=torch.bool)
    env.scene.terrain.update_env_origins(env_ids, up, ~up)


def pushed_ants(envs=8):
    """On rough terrain, with a curriculum, short episodes and randomised physics."""
    from isaaclab.envs import mdp
    from isaaclab.managers import CurriculumTermCfg, EventTermCfg, SceneEntityCfg

    def of_torso(func, mode, **params):
        torso = SceneEntityCfg("robot", body_names="torso")
        return EventTermCfg(func=func, mode=mode, params={"asset_cfg": torso, **params})

    cfg = rough_ants(envs)
    cfg.episode_length_s, cfg.curriculum = 0.2, {"levels": CurriculumTermCfg(func=promote)}
    cfg.events.push = pushes()
    cfg.events.mass = of_torso(
        mdp.randomize_rigid_body_mass, "reset", mass_distribution_params=(1, 2), operation="scale"
    )
    cfg.events.com = of_torso(
        mdp.randomize_rigid_body_com, "startup", com_range={"x": (0, 0.1), "z": (0, 0.1)}
    )
    ranges = {f"{x}_range": (0.3, 0.9) for x in ("static_friction", "dynamic_friction")}
    ranges |= {"restitution_range": (0, 0), "asset_cfg": SceneEntityCfg("robot")}
    cfg.events.friction = EventTermCfg(
        func=mdp.randomize_rigid_body_material, mode="startup", params={**ranges, "num_buckets": 8}
    )
    return cfg


def pushes(asset="robot"):
    from isaaclab.envs import mdp
    from isaaclab.managers import EventTermCfg, SceneEntityCfg

    return EventTermCfg(
        func=mdp.push_by_setting_velocity,
        mode="interval",
        interval_range_s=(0.05, 0.25),
        params={"velocity_range": {"x": (-0.5, 0.5)}, "asset_cfg": SceneEntityCfg(asset)},
    )


def cluttered_cartpoles(envs=4):
    """Beside each pole, a table with a crate, two balls, and a blue, cyan or magenta toy."""
    import isaaclab.sim as sim
    from isaaclab.assets import AssetBaseCfg, RigidObjectCfg, RigidObjectCollectionCfg

    def solid(colour):
        paint = sim.PreviewSurfaceCfg(diffuse_color=colour)
        return {"collision_props": sim.UsdPhysicsCollisionCfg(), "visual_material": paint}

    def loose(name, spawn, at):
        spawn.rigid_props = sim.UsdPhysicsRigidBodyCfg()
        start = RigidObjectCfg.InitialStateCfg(pos=at, rot=(0.28, 0, 0, 0.96))
        return RigidObjectCfg(prim_path=f"{{ENV_REGEX_NS}}/{name}", spawn=spawn, init_state=start)

    cfg = config("Isaac-Cartpole", envs)
    cfg.scene.env_spacing = 12.0
    solver = cfg.sim.physics.solver_cfg
    solver.use_mujoco_contacts, solver.njmax, solver.nconmax = False, 400, 100
    cfg.scene.table = AssetBaseCfg(
        prim_path="{ENV_REGEX_NS}/Table",
        spawn=sim.CuboidCfg(size=(1.0, 3.0, 0.2), **solid((1.0, 1.0, 1.0))),
        init_state=AssetBaseCfg.InitialStateCfg(pos=(1.0, 0.0, 1.0)),
    )
    file = str(Path(os.environ["ISAACSIM_ASSET_ROOT"], CRATE))
    cfg.scene.crate = loose(
        "Crate", sim.UsdFileCfg(usd_path=file, scale=(0.02,) * 3), (1, -0.9, 1.5)
    )
    toys = [
        sim.CuboidCfg(size=(0.2, 0.2, 0.5), **solid((0.0, 0.0, 1.0))),
        sim.CuboidCfg(size=(0.3, 0.6, 0.1), **solid((0.0, 1.0, 1.0))),
        sim.CuboidCfg(size=(0.4, 0.3, 0.2), **solid((1.0, 0.0, 1.0))),
    ]
    cfg.scene.toy = loose("Toy", sim.MultiAssetSpawnerCfg(assets_cfg=toys), (1, 0, 1.5))
    can = sim.CylinderCfg(radius=0.1, height=0.3, axis="Y", **solid((0.5, 0.5, 0.5)))
    cfg.scene.can = loose("Can", can, (0, -1, 1))
    ball = sim.SphereCfg(radius=0.1, **solid((0.0, 0.0, 0.0)))
    cfg.scene.balls = RigidObjectCollectionCfg(
        rigid_objects={
            name: loose(f"Ball_{name}", ball.copy(), (1, y, 1.5))
            for name, y in (("near", 0.7), ("far", 1.1))
        }
    )
    return cfg


def flail(env, steps, after_step=lambda: None):
    """Returns the observations and the rewards."""
    random, returned = torch.Generator().manual_seed(0), []
    env.reset(seed=0)
    for step in range(steps):
        with torch.inference_mode():  # as under rsl_rl
            if not step % 10:
                action = 2 * torch.randn(env.action_space.shape, generator=random)
            observation, reward, *_ = env.step(action)
        returned.append((observation["policy"].tolist(), reward.tolist()))
        after_step()
    return returned
