"""The envs of `make test-replay`. Each family lists its names, and makes a `Player` for one."""

import contextlib
import re

import numpy as np

SIZE = {"height": 200, "width": 200}


class Player:
    """A seeded Gymnasium env. `env` may be replaced by its recorded wrapper."""

    size = None  # for `Replay.mujoco`, if the env has none of its own
    look = None

    def __init__(self, env):
        self.env, self.base = env, getattr(env, "unwrapped", env)
        self.random = np.random.default_rng(0)

    def reset(self, seed):
        np.random.seed(seed)  # which some envs use
        return self.env.reset(seed=seed)[0]

    def step(self):
        space = self.base.action_space
        return self.env.step(self.action(space.low, space.high).astype(space.dtype))[:2]

    def action(self, low, high):
        return self.random.uniform(np.maximum(low, -1), np.minimum(high, 1))

    def render(self):
        return self.base.render()


class UpdatedPlayer(Player):
    """Gymnasium's picture is a substep late, in which a limb can move by several pixels."""

    def render(self):
        import mujoco

        for stage in mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight:
            stage(self.base.model, self.base.data)
        return self.base.render()


class DmControlPlayer(Player):
    def reset(self, seed):
        return self.env.reset().observation

    def step(self):
        spec = self.base.action_spec()
        low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
        result = self.env.step(self.action(low, high))
        return result.observation, result.reward

    def render(self):
        return self.base.physics.render(camera_id=0 if self.base.physics.model.ncam else -1)


class RobosuitePlayer(Player):
    size = 200

    def reset(self, seed):
        return self.env.reset()

    def step(self):
        return self.env.step(self.action(*self.base.action_spec))[:2]

    def render(self):
        """Its pictures are upside down."""
        return self.base.sim.render(camera_name="frontview", **SIZE)[::-1]


class MjlabPlayer(Player):
    def step(self):
        import torch

        action = self.random.uniform(-1, 1, self.base.action_space.shape)
        return self.env.step(torch.as_tensor(action, dtype=torch.float32))[:2]

    def render(self):
        """With the task's markers, and without its sensors' rays."""
        self.base._offline_renderer.update(self.base.sim.data, self.base.command_manager.debug_vis)
        return self.base._offline_renderer.render()


class TorchRLPlayer(Player):
    """A TorchRL env of one sub-env, and a function that draws it as its library does."""

    size = tuple(SIZE.values())

    def __init__(self, env, render, look=None):
        super().__init__(env)
        self.base, self._render, self.look = env, render, look

    def reset(self, seed):
        self.env.set_seed(seed)
        self.data = self.env.reset()
        return self.returned()

    def step(self):
        import torch

        spec = self.env.action_spec
        action = torch.as_tensor(self.random.uniform(-1, 1, spec.shape), dtype=spec.dtype)
        self.data = self.env.step_mdp(self.env.step(self.data.set("action", action)))
        return self.returned()

    def returned(self):
        return {key: x for key, x in self.data.items() if hasattr(x, "dtype") and key != "state"}

    def render(self):
        return np.asarray(self._render(self.base, self.data))


def picture_of(model, qpos, camera):
    import mujoco

    data = mujoco.MjData(model)
    data.qpos[:] = np.asarray(qpos).reshape(-1)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, **SIZE) as renderer:
        renderer.update_scene(data, camera)
        return renderer.render()


def registered(module):
    """The newest version of each, less those that differ from another only in their reward."""
    import gymnasium

    specs = [x for x in gymnasium.registry.values() if re.match(module, str(x.entry_point))]
    newest = {spec.name: spec.id for spec in sorted(specs, key=lambda spec: spec.version)}
    return [id for name, id in newest.items() if not name.endswith(("Dense", "Sparse"))]


def made(name, **options):
    import gymnasium

    return Player(gymnasium.make(name, render_mode="rgb_array", **options))


class Gymnasium:
    title, quick = "Gymnasium", "Reacher-v5"

    def names(self):
        return registered(r"gymnasium\.envs\.mujoco")

    def player(self, name):
        return UpdatedPlayer(made(name, **SIZE).env)


class Robotics:
    title, quick = "Gymnasium-Robotics", "FetchPickAndPlace-v4"

    def names(self):
        import gymnasium_robotics  # noqa: F401

        return registered(r"gymnasium_robotics\.envs\.(?!mujoco)")  # those need mujoco-py

    def player(self, name):
        return UpdatedPlayer(made(f"gymnasium_robotics:{name}", **SIZE).env)


class Suite:
    title, quick = "dm_control's suite", "quadruped-escape"

    def names(self):
        from dm_control import suite

        return ["-".join(task) for task in suite.ALL_TASKS]

    def player(self, name):
        from dm_control import suite

        return DmControlPlayer(suite.load(*name.split("-"), task_kwargs={"random": 0}))


class Composer:
    title, quick = "dm_control's composer", "lift_brick_features"

    def names(self):
        arms = "lift_brick", "place_cradle", "reach_site", "stack_2_of_3_bricks_random_order"
        walkers = "cmu_humanoid_run_walls", "cmu_humanoid_run_gaps", "cmu_humanoid_maze_forage"
        return [*(f"{name}_features" for name in arms), *walkers]

    def player(self, name):
        from dm_control import manipulation
        from dm_control.locomotion.examples import basic_cmu_2019

        np.random.seed(0)
        if name.endswith("_features"):
            return DmControlPlayer(manipulation.load(name, seed=0))
        return DmControlPlayer(getattr(basic_cmu_2019, name)(np.random.RandomState(0)))


class MetaWorld:
    title, quick = "Meta-World", "pick-place-v3"

    def names(self):
        import metaworld

        return list(metaworld.ALL_V3_ENVIRONMENTS)

    def player(self, name):
        options = {"env_name": name, "seed": 0, "camera_name": "corner"}
        player = made("metaworld:Meta-World/MT1", **options, **SIZE)
        # This one's reset opens the window, which its own picture shows only after a step.
        return UpdatedPlayer(player.env) if name == "window-close-v3" else player


class Aloha:
    title, quick = "gym-aloha", "gym_aloha/AlohaTransferCube-v0"

    def names(self):
        return [self.quick, "gym_aloha/AlohaInsertion-v0"]

    def player(self, name):
        sizes = {
            f"{x}_{side}": n for x in ("observation", "visualization") for side, n in SIZE.items()
        }
        return made(f"gym_aloha:{name}", **sizes)


class MyoSuite:
    title, quick = "MyoSuite", "myoFingerReachRandom-v0"

    def names(self):
        hands = "myoHandKeyTurnRandom-v0", "myoHandObjHoldRandom-v0", "myoHandPenTwirlRandom-v0"
        return [self.quick, *hands, "myoElbowPose1D6MRandom-v0", "myoLegRoughTerrainWalk-v0"]

    def player(self, name):
        np.random.seed(0)
        return made(f"myosuite:{name}")


class Robosuite:
    title, quick = "robosuite", "Lift"

    def names(self):
        return [self.quick, "Door", "PickPlace", "NutAssembly", "Wipe"]

    def player(self, name):
        import robosuite

        np.random.seed(0)
        options = {"has_offscreen_renderer": True, "use_camera_obs": False, "seed": 0}
        return RobosuitePlayer(robosuite.make(name, "Panda", **options))


class Mjlab:
    title, quick = "mjlab", "Mjlab-Lift-Cube-Yam"

    def names(self):
        walkers = "Flat-Unitree-Go1", "Rough-Unitree-Go1", "Flat-Unitree-G1"
        return [self.quick, "Mjlab-Cartpole-Swingup", *(f"Mjlab-Velocity-{x}" for x in walkers)]

    def player(self, name):
        import mjlab.tasks  # noqa: F401
        from mjlab.envs import ManagerBasedRlEnv
        from mjlab.tasks.registry import load_env_cfg

        cfg = load_env_cfg(name)
        cfg.scene.num_envs, cfg.seed = 1, 0
        with contextlib.suppress(AttributeError):
            cfg.scene.terrain.terrain_generator.seed = 0
        cfg.viewer.height, cfg.viewer.width = SIZE.values()
        cfg.viewer.enable_shadows = cfg.viewer.enable_reflections = False
        env = ManagerBasedRlEnv(cfg, "cpu", "rgb_array")
        # In software, a replay of mjlab has no multisampling.
        env._offline_renderer.close()
        env._offline_renderer._model.vis.quality.offsamples = 0
        env._offline_renderer.initialize()
        return MjlabPlayer(env)


class TorchRL:
    """The backend `mujoco-torch` has a ray caster of its own, so MuJoCo draws its state."""

    title, quick = "TorchRL's `MujocoEnv`", "Walker2dEnv mujoco"

    def names(self):
        """Its Hopper ends at its first step, so `tests/states` has that."""
        envs = "Walker2dEnv", "AntEnv", "HumanoidEnv", "SatelliteEnv"
        return [f"{env} {backend}" for env in envs for backend in ("mujoco", "mjx", "mujoco-torch")]

    def player(self, name):
        import torchrl.envs

        kind, backend = name.split()
        env = getattr(torchrl.envs, kind)(backend=backend, seed=0)

        def render(env, data):
            if backend == "mjx":
                return env.render(**SIZE)[0]
            return picture_of(env.mj_model, env.get_state()["qpos"], env.camera_id)

        return TorchRLPlayer(env, render)


class Brax:
    title, quick = "Brax in TorchRL", "hopper"

    def names(self):
        return [self.quick, "ant", "halfcheetah", "walker2d", "reacher", "pusher"]

    def player(self, name):
        from brax.io.image import render_array
        from torchrl.envs import BraxEnv
        from torchrl.envs.libs.jax_utils import _tensordict_to_object

        def render(env, data):
            state = _tensordict_to_object(data["state"][0], env._state_example).pipeline_state
            camera = None if name in ("reacher", "pusher") else "track"
            return render_array(env._env.sys, state, camera=camera, **SIZE)

        return TorchRLPlayer(BraxEnv(name, batch_size=[1]), render)


class Playground:
    title, quick = "MuJoCo Playground in TorchRL", "CartpoleBalance"

    def names(self):
        return [self.quick, "ReacherEasy", "FingerSpin", "CheetahRun"]

    def player(self, name):
        import jax
        from torchrl.envs import MujocoPlaygroundEnv

        def render(env, data):
            state = jax.tree.map(lambda x: x[0], env._current_state)
            return env._env.render([state], **SIZE)[0]

        env = MujocoPlaygroundEnv(name, config_overrides={"impl": "jax"}, batch_size=[1])
        return TorchRLPlayer(env, render, look="full")


class TorchRLMjlab(Mjlab):
    title, quick = "mjlab in TorchRL", "Mjlab-Cartpole-Swingup"

    def names(self):
        return [self.quick, "Mjlab-Velocity-Flat-Unitree-Go1"]

    def player(self, name):
        from torchrl.envs import MJLabWrapper

        inner = super().player(name)
        return TorchRLPlayer(MJLabWrapper(inner.env), lambda env, data: inner.render())


FAMILIES = {
    "gymnasium": Gymnasium(),
    "robotics": Robotics(),
    "suite": Suite(),
    "composer": Composer(),
    "metaworld": MetaWorld(),
    "aloha": Aloha(),
    "myosuite": MyoSuite(),
    "robosuite": Robosuite(),
    "mjlab": Mjlab(),
    "torchrl": TorchRL(),
    "brax": Brax(),
    "playground": Playground(),
    "torchrl-mjlab": TorchRLMjlab(),
}
