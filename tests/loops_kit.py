"""The same episodes in every kind of loop. Each entry's true value is known for each step."""

import random
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from tests.kit import needs

LENGTHS = (3, 5, 2, 4), (6, 3, 4), (4, 4, 7)  # of each env's episodes, over and over


def signal(name, env, episode, step):
    """0, 1 or 2, and half of the time 0. Each entry has its own sequence."""
    return random.Random(f"{name} {env} {episode} {step}").choice([0.0, 0.0, 1.0, 2.0])


def painter(side):
    """A closure, which a drawing process can take without these tests."""
    return lambda colour: np.full((side, side, 3), colour, np.uint8)


class Walker(gymnasium.Env):
    """Its colour is its index, episode and step. Every third episode is truncated."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 6}  # noqa: RUF012
    render_mode = "rgb_array"
    action_space = gymnasium.spaces.Box(0, 2, (), np.float32)

    def __init__(self, index, side=8):
        self.index, self.draw, self.episode, self.time = index, painter(side), 0, 0
        self.observation_space = gymnasium.spaces.Dict(
            {x: gymnasium.spaces.Box(0, 255, y.shape, y.dtype) for x, y in self.observe().items()}
        )

    def signal(self, name, ahead=0):
        return np.float32(signal(name, self.index, self.episode, self.time + ahead))

    def observe(self):
        colour = np.array([self.index + 1, self.episode, self.time], np.uint8)
        return {"pixels": self.draw(colour), "colour": colour, "seen": self.signal("seen")}

    def info(self):
        deep = {"hit": self.signal("deep/hit")}
        return {"hit": self.signal("hit"), "a/b": self.signal("a/b"), "deep": deep}

    def own(self):
        return {"own": {"hit": self.signal("own/hit")}}

    def policy(self):
        """What the policy makes of the present picture, named by the step that follows."""
        return {"action": self.signal("action", 1), "plan": {"hit": self.signal("plan/hit", 1)}}

    def ends(self):
        lengths = LENGTHS[self.index]
        is_over, is_cut = self.time >= lengths[self.episode % len(lengths)], self.episode % 3 == 2
        return is_over and not is_cut, is_over and is_cut

    def render(self):
        return self.observe()["pixels"]

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + (self.time > 0), 0
        return self.observe(), self.info()

    def step(self, action):
        self.time += 1
        return self.observe(), float(self.signal("reward")), *self.ends(), self.info()


def stacked(items, stack=np.stack):
    if isinstance(items[0], dict):
        return {name: stacked([item[name] for item in items], stack) for name in items[0]}
    return stack([np.asarray(item) for item in items])


def of_all(walkers, method):
    return stacked([method(walker) for walker in walkers])


def as_tensors(entries):
    if isinstance(entries, dict):
        return {name: as_tensors(entry) for name, entry in entries.items()}
    return torch.as_tensor(entries)


def own_values(env):
    """For `values=`."""
    if isinstance(env, Walker):
        return env.own()
    return of_all([member.unwrapped for member in env.envs], Walker.own)


class TorchWalkers(EnvBase):
    def __init__(self, walkers, is_native=False):
        super().__init__(batch_size=[count := len(walkers)])
        if is_native:
            needs("torchrl", "0.12")
        self.envs, self._torchrl_native_autoreset = walkers, is_native
        self.observation_spec = Composite(shape=[count])
        for key, x in self.observe().items(True, True):
            self.observation_spec[key] = Unbounded(x.shape, dtype=x.dtype)
        self.action_spec, self.reward_spec = Unbounded((count,)), Unbounded((count, 1))
        flags = ("done", "terminated", "truncated")
        self.done_spec = Composite(
            {name: Categorical(2, (count, 1), dtype=torch.bool) for name in flags}, shape=[count]
        )

    def observe(self):
        entries = of_all(self.envs, lambda x: {"observation": x.observe()} | x.info())
        return TensorDict(as_tensors(entries), self.batch_size)

    def policy(self, data):
        return data.update(as_tensors(of_all(self.envs, Walker.policy)))

    def _reset(self, tensordict, **options):
        mask = None if tensordict is None else tensordict.get("_reset", None)
        for row, walker in enumerate(self.envs):
            if mask is None or mask[row]:
                walker.reset()
        return self.observe()

    def _step(self, tensordict):
        results = [walker.step(None)[1:4] for walker in self.envs]
        reward, terminated, truncated = (
            torch.tensor(x)[:, None] for x in zip(*results, strict=True)
        )
        flags = {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
        data = self.observe().update(flags | {"reward": reward})
        if self._torchrl_native_autoreset:
            data.update(self._reset({"_reset": flags["done"]}))
        return data

    def _set_seed(self, seed):
        pass


class ManagedWalkers:
    """With mjlab's managers. It resets within the step, and withholds the last observation."""

    step_dt, auto_reset = 0.25, True

    def __init__(self, walkers):
        self.envs, self.num_envs = walkers, len(walkers)
        self.scene = SimpleNamespace(sensors={})
        self.reward_manager = SimpleNamespace(active_terms=["a/b", "rest"])
        self.reward_manager._step_reward = torch.zeros(len(walkers), 2)
        self.command_manager = SimpleNamespace(
            active_terms=["go"], get_command=lambda name: self.signals("terms/command/go", 1)
        )
        self.fell = torch.zeros(len(walkers), dtype=torch.bool)
        self.termination_manager = SimpleNamespace(
            active_terms=["terminated"],
            get_term=lambda name: self.fell,
            get_term_cfg=lambda name: SimpleNamespace(time_out=False),
        )

    def signals(self, name, ahead=0):
        return torch.as_tensor(of_all(self.envs, lambda x: x.signal(name, ahead)))

    def _reset_idx(self, envs):
        for env in envs:
            self.envs[env].reset()

    def reset(self):
        self._reset_idx(range(self.num_envs))
        return as_tensors(of_all(self.envs, Walker.observe)), {}

    def step(self, action):
        results = [walker.step(None)[1:4] for walker in self.envs]
        self.reward_buf, self.fell, cut = map(torch.tensor, zip(*results, strict=True))
        term, info = self.signals("terms/reward/a/b"), as_tensors(of_all(self.envs, Walker.info))
        terms = torch.stack([term, self.reward_buf - term], 1)
        self.reward_manager._step_reward[:] = terms / self.step_dt
        if (ended := self.fell | cut).any():
            self._reset_idx(ended.nonzero().flatten())
        return as_tensors(of_all(self.envs, Walker.observe)), self.reward_buf, self.fell, cut, info


def transform(recorder, walkers, steps, is_native=False):
    env = (base := TorchWalkers(walkers, is_native)).append_transform(recorder)
    data = env.reset()
    for _ in range(steps):
        _, data = env.step_and_maybe_reset(base.policy(data))


def stored(recorder, walkers, steps):
    env, taken = TorchWalkers(walkers), []
    data = env.reset()
    for _ in range(steps):
        step, data = env.step_and_maybe_reset(env.policy(data))
        taken.append(step.clone())
    for part in torch.stack(taken, 1).split(7, 1):
        recorder(part)


def calls_of_add(walkers, steps, resets, shown):
    """The arguments of each call, for envs that reset "when told", "next step" or "same step"."""

    def frames():
        return of_all(walkers, Walker.observe)[shown]

    def values():
        return of_all(walkers, lambda x: {"observation": {"seen": x.signal("seen")}} | x.info())

    def step(walker):
        if any(walker.ends()):
            walker.reset()
            return 0.0, False, False
        return walker.step(None)[1:4]

    yield {"frames": frames(), "values": values()}
    for _ in range(steps):
        call = {"policy_values": of_all(walkers, Walker.policy)}
        reward, terminated, truncated = map(np.array, zip(*map(step, walkers), strict=True))
        call |= {"reward": reward, "terminated": terminated, "truncated": truncated}
        call |= {"frames": frames(), "values": values()}
        ended = terminated | truncated
        for env in np.flatnonzero(ended) if resets != "next step" else ():
            walkers[env].reset()
        yield call | ({"frames": frames(), "first": ended} if resets == "same step" else {})
        if resets == "when told" and ended.any():
            yield {"frames": frames(), "values": values(), "first": ended}


def add(recorder, walkers, steps, resets, shown):
    for call in calls_of_add(walkers, steps, resets, shown):
        recorder.add(**call)


def add_rollout(recorder, walkers, steps, resets, shown):
    first, *calls = calls_of_add(walkers, steps, resets, shown)
    recorder.add(**first)
    for start in range(0, steps, 7):
        recorder.add_rollout(**stacked(calls[start : start + 7]))


def wrap(recorder, walkers, steps, kind):
    makers = [lambda walker=walker: walker for walker in walkers]
    if kind == "one":
        (env,) = walkers
    elif kind == "managers":
        env = ManagedWalkers(walkers)
    elif kind == "sb3":
        env = pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)
    else:
        needs("gymnasium", "1.1")
        env = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=kind)
    (env := recorder.wrap(env)).reset()
    for _ in range(steps):
        policy = walkers[0].policy() if kind == "one" else of_all(walkers, Walker.policy)
        recorder.note(plan=policy["plan"])
        env.step(policy["action"])
        if kind == "one" and any(walkers[0].ends()):
            env.reset()


LOOPS = {
    "transform": (transform,),
    "transform, native autoreset": (transform, True),
    "stored": (stored,),
    "add, when told": (add, "when told"),
    "add, next step": (add, "next step"),
    "add, same step": (add, "same step"),
    "add_rollout, next step": (add_rollout, "next step"),
    "add_rollout, same step": (add_rollout, "same step"),
    "wrap, one env": (wrap, "one"),
    "wrap, next step": (wrap, "NextStep"),
    "wrap, same step": (wrap, "SameStep"),
    "wrap, sb3": (wrap, "sb3"),
    "wrap, managers": (wrap, "managers"),
}


def pictures_of(loop):
    """The option that finds the pictures in the observation."""
    if loop.startswith("add"):
        return {}
    return {"in_keys": "pixels" if loop.startswith("wrap") else ("observation", "pixels")}


def play(loop, recorder, steps, side=8, are_states=False):
    """Record so many steps and close. Returns the envs, as they are at the end."""
    function, *arguments = LOOPS[loop]
    walkers = [Walker(index, side) for index in range(1 if "one env" in loop else len(LENGTHS))]
    if loop.startswith("add"):
        arguments.append("colour" if are_states else "pixels")
    with recorder:
        function(recorder, walkers, steps, *arguments)
    return walkers
