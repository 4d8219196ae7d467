"""`add_rollout` with real MuJoCo Playground envs: the example, and the manual's two recipes."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from mujoco_playground import registry, wrapper

from torchrec_video import Event, Recorder, Replay, read_clips

ROOT = Path(__file__).parents[2]
OWN_SCAN, BRAX_PPO = re.findall(r"```py\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.S)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def cartpole():
    return registry.load("CartpoleBalance", config_overrides={"impl": "jax"})


def test_the_example_draws_poles_that_tip():
    runpy.run_path(str(ROOT / "examples/playground/cartpole.py"))
    clips = read_clips("videos/cartpole")
    assert len(clips) == 2
    for clip in clips:
        angles, frames = abs(clip.data()["state/qpos"][:, 1]), clip.frames().float()
        assert angles[clip.event_frame - 1] <= 1 < angles[clip.event_frame]
        assert (frames[0] - frames[clip.event_frame]).abs().amax(0).gt(50).sum() > 100


def test_a_scan_of_whole_mjx_data_equals_an_add_for_each_step(cartpole):
    env = wrapper.wrap_for_brax_training(cartpole, episode_length=12)
    first = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), 3))

    def step(state, _):
        state = env.step(state, jax.numpy.ones((3, 1)))
        return state, state

    states = jax.lax.scan(step, first, length=30)[1]
    ended = Event("terminated", before=20, after=0, limit=1, per=5)
    for way in ("add_rollout", "add"):
        replay = Replay.mujoco(cartpole.mj_model, size=32)
        with Recorder(way, render=replay, event_trigger=ended) as recorder:
            recorder.add(first.data)
            parts = [jax.tree.map(lambda x, t=t: x[t], states) for t in range(30) if way == "add"]
            for part in parts or [states]:
                flags = {"terminated": part.done, "first": part.done}
                getattr(recorder, way)(part.data, reward=part.reward, **flags)
    at_once, one_by_one = (
        [clip.data() for clip in read_clips(way)] for way in ("add_rollout", "add")
    )
    assert [len(data["reward"]) for data in at_once] == [13, 13]
    np.testing.assert_equal(at_once, one_by_one)
    assert at_once[0]["state/qpos"][1:-1].tolist() == states.data.qpos[:11, 0].tolist()


def test_the_recipe_for_a_scan_keeps_a_history(cartpole):
    env = wrapper.wrap_for_brax_training(cartpole, episode_length=1000)
    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    names = {"env": env, "keys": keys, "state": jax.jit(env.reset)(keys)}
    names["policy"] = lambda observation, key: observation[:, :1]
    exec(OWN_SCAN, names)
    with pytest.raises(ZeroDivisionError), names["recorder"]:
        raise ZeroDivisionError
    (file,) = Path("videos").glob("*crash.npz")
    states = np.load(file)["state"]
    assert (len(states), states[-1].tolist()) == (65, names["state"].data.qpos.tolist())


@pytest.mark.timeout(900)  # JAX compiles the whole of PPO
def test_the_recipe_for_brax_ppo_records_each_evaluation(cartpole):
    config = {"num_timesteps": 128, "episode_length": 20, "num_envs": 8, "num_eval_envs": 2}
    config |= {"unroll_length": 8, "batch_size": 8, "num_minibatches": 1, "num_evals": 2}
    names = {"env": cartpole, "config": config}
    exec(BRAX_PPO.replace("mj_model)", "mj_model, size=32)"), names)
    names["recorder"].close()
    assert [(clip.step, clip.num_frames) for clip in read_clips("videos")] == [(0, 201), (128, 201)]
