"""Ordinary training scripts, chosen by name. With RECORDS they import the recorder, or use it."""

import copy
import gc
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import time
import warnings
from types import SimpleNamespace

import cloudpickle
import gymnasium
import numpy as np
import psutil
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from process_state import digest, report

if os.environ.get("RECORDS"):
    from torchrec_video import Event, Recorder, Replay


def recorded(envs, has_states=False):
    if os.environ.get("RECORDS") != "wrap":
        return envs
    if has_states:
        fell = Event("terminated", before=3, after=0, limit=1, per=10**6)
        return Recorder(render=Replay.mujoco(size=32), event_trigger=fell).wrap(envs)
    return Recorder(max_size=64).wrap(envs)


def play(envs, steps=12):
    """Its actions use the global generators, as a policy's would."""
    results = [envs.reset(seed=0)[0]]
    for _ in range(steps):
        envs.action_space.seed(np.random.randint(99) + random.randrange(99))
        results += envs.step(envs.action_space.sample())[:4]
    print("results", digest(*results))
    return envs


def pole():
    return gymnasium.make("CartPole-v1", render_mode="rgb_array")


def hoppers(mode="sync", **options):
    return gymnasium.make_vec("Hopper-v5", 2, mode, vector_kwargs=options)


class NoisyPole(CartPoleEnv):
    """As Crafter does at night, its `render` draws from the generator of its rewards."""

    def __init__(self):
        super().__init__(render_mode="rgb_array")

    def reset(self, **options):
        self.world = SimpleNamespace(random=np.random.RandomState(0))
        return super().reset(**options)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.world.random.rand() + self.np_random.random(), *rest

    def render(self):
        self.world.random.rand(), self.np_random.random(), np.random.rand(), random.random()
        return super().render()


class Plain:
    """A member that is no `gymnasium.Env`."""

    render_mode, metadata = "rgb_array", {}
    observation_space, action_space = (gymnasium.spaces.Discrete(9) for _ in "oa")

    def reset(self, **options):
        return 0, {}

    def step(self, action):
        return action, 1.0, False, False, {}

    def render(self):
        return np.full((16, 16, 3), 99, np.uint8)

    def close(self):
        pass


def workers(context):
    play(recorded(AsyncVectorEnv([pole, NoisyPole], context=context))).close()
    report()


def mujoco_in_workers():
    play(recorded(hoppers("async", autoreset_mode="SameStep"), has_states=True), 40).close()
    report()


def registered_in_the_script():
    """Only forked workers know this env."""
    gymnasium.register("Mine-v0", NoisyPole)
    play(recorded(AsyncVectorEnv([lambda: gymnasium.make("Mine-v0")] * 2))).close()
    report()


def copies():
    class Mine(SyncVectorEnv):
        def step(self, actions):
            return super().step(actions)

    envs = Mine([NoisyPole, pole])
    play(recorded(envs))
    print("pickled", b"torchrec" in cloudpickle.dumps(envs), len(pickle.dumps(envs.envs[1])))
    play(copy.deepcopy(envs))
    print("the original stood still", digest(envs.envs[0].state))
    report()


def play_alone(env, steps=40):
    results = [env.reset(seed=0)[0]]
    for _ in range(steps):
        results += env.step(np.random.randint(2))[:4]
        if results[-2]:
            results.append(env.reset()[0])
    return digest(*results)


def single_envs():
    """One has no render mode, one evaluates beside it, and a planner steps copies."""
    training, evaluated = gymnasium.make("CartPole-v1"), NoisyPole()
    print("results", play_alone(training, 200), play_alone(evaluated), play_alone(training))
    print("mode", training.unwrapped.render_mode, len(pickle.dumps(training)))
    print("planned", digest(copy.deepcopy(training).step(0)[0], training.unwrapped.state))
    training.close(), evaluated.close()
    report()


def single_envs_in_workers():
    def work(results):
        np.random.seed(0)
        results.put(play_alone(gymnasium.make("CartPole-v1"), 200))

    results = multiprocessing.get_context("fork").SimpleQueue()
    workers = [
        multiprocessing.get_context("fork").Process(target=work, args=[results]) for _ in "ab"
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        print("results", results.get(), worker.exitcode)
    report()


def threads():
    def train():
        play(recorded(SyncVectorEnv([NoisyPole] * 2))).close()

    (thread := threading.Thread(target=train)).start()
    thread.join()
    report()


def sampling_thread():
    """Another thread draws from the global generator, while the env is rendered."""
    drawn, envs = [], recorded(SyncVectorEnv([pole] * 2))
    envs.reset(seed=0), envs.step([0, 0])

    def sample():
        for _ in range(200):
            drawn.append(np.random.rand())
            time.sleep(0.001)

    (thread := threading.Thread(target=sample)).start()
    while thread.is_alive():
        envs.step([0, 0])
    print("drawn", digest(drawn))


def pool_after_steps():
    """A forked child hangs in a large op if its parent's thread has used OpenMP."""
    import torch

    torch.set_num_threads(2)
    envs = play(recorded(SyncVectorEnv([pole] * 4)), 3)
    envs.close()
    sys.stdout.flush()
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(torch.ones(10**6).sum() != 10**6))
    print("child", os.waitpid(child, 0)[1])


class WithViewer(CartPoleEnv):
    """It sets up on its first frame, and only its `close` ends the viewer's process."""

    viewer, frames = None, 0

    def render(self):
        if not self.frames:
            self.viewer = multiprocessing.Process(target=time.sleep, args=[200])
            self.viewer.start()
        self.frames += 1
        return np.full((16, 16, 3), 99 * self.viewer.is_alive(), np.uint8)

    def close(self):
        if self.viewer:
            self.viewer.kill(), self.viewer.join()


def viewer():
    envs = play(recorded(SyncVectorEnv([lambda: WithViewer(render_mode="rgb_array")])), 3)
    twin = copy.deepcopy(envs.unwrapped.envs[0])
    print("own pictures", envs.unwrapped.envs[0].render().max(), twin.render().max())
    envs.close(), twin.close()


def strict():
    """Every warning and every invalid number is an error."""
    envs = hoppers()
    envs.envs[1] = gymnasium.wrappers.TransformReward(envs.envs[1], lambda _: -np.inf)
    envs.envs[0] = gymnasium.wrappers.TransformReward(envs.envs[0], lambda _: np.inf)
    warnings.simplefilter("error"), np.seterr(all="raise")
    play(recorded(envs, has_states=True)).close()
    report()


def forked_child():
    envs = play(recorded(hoppers(autoreset_mode="SameStep"), has_states=True), 5)
    sys.stdout.flush()
    if not (child := os.fork()):
        for _ in range(60):
            envs.step(envs.action_space.sample())
        os._exit(0)
    print("child", os.waitpid(child, 0)[1])
    envs.close()
    report()


def never_closed():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import SubprocVecEnv

    learn(recorded(make_vec_env("CartPole-v1", 2, seed=0, vec_env_cls=SubprocVecEnv)))


def nan_policy():
    from stable_baselines3.common.env_util import make_vec_env

    learn(recorded(make_vec_env("Pendulum-v1", 2, seed=0)), learning_rate=1e30)


def learn(envs, **options):
    import torch
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", envs, n_steps=8, batch_size=16, n_epochs=4, seed=0, **options)
    try:
        model.learn(48)
    finally:
        print("weights", digest(model.policy.parameters_to_vector()))
        report(torch, has_closed=False)


def evaluations():
    """A new batch for each, and none is closed."""
    training = play(recorded(SyncVectorEnv([pole])))
    threads = 8  # with those that record the training
    for _ in range(9):
        play(recorded(AsyncVectorEnv([pole] * 2)), 3)
    gc.collect()
    deadline = time.monotonic() + 30
    while threading.active_count() > threads and time.monotonic() < deadline:
        time.sleep(0.05)
    print("threads", threading.active_count() <= threads, len(psutil.Process().children()))
    training.close()
    report()


def hydra_crash():
    import hydra

    @hydra.main(version_base=None)
    def train(config):
        play(recorded(hoppers(), has_states=True), 5)
        raise KeyError("mine")

    del sys.argv[1:]
    train()


def fails(name):
    def fail(self, *arguments):
        raise OSError(f"{name} fails")

    return fail


def faults(mode):
    """Each place where a recorder calls an env's code raises, in one env or another."""
    kind = AsyncVectorEnv if mode == "async" else SyncVectorEnv
    broken = [{"render": fails("render")}, {"__str__": fails("__str__")}]
    broken += [{"render": lambda self: (x for x in "no picture")}]
    broken += [{"metadata": {"render_modes": ["rgb_array"]}, "dt": property(fails("dt"))}]
    broken += [dict.fromkeys(("physics", "sim"), property(fails("a reader")))]
    for members in broken:
        play(kind([type("Broken", (NoisyPole,), members)] * 2), 3).close()
    play(kind([Plain] * 2), 3).close()
    for name in ("reward_manager", "auto_reset", "cfg"):
        envs = kind([pole] * 2)
        envs.__class__ = type("Broken", (kind,), {name: property(fails(name))})
        play(envs, 3).close()
    report()


def waits(mode):
    """For a signal, after it has been rendered."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    envs = play(recorded((AsyncVectorEnv if mode == "async" else SyncVectorEnv)([pole] * 2)))
    try:
        print("waiting", flush=True)
        time.sleep(100)
    except KeyboardInterrupt:
        print("interrupted", envs.num_envs)
        raise


if __name__ == "__main__":
    random.seed(0), np.random.seed(0)
    globals()[sys.argv[1]](*sys.argv[2:])
