"""TorchRL's batched MuJoCo simulators under `Replay.mujoco()`. `make test-jax` runs these."""

import numpy as np
import pytest
import torch
from torchrl.envs import BraxEnv, BraxWrapper, MujocoPlaygroundEnv, SatelliteEnv, Walker2dEnv

from tests.kit import Collector, warnings_as
from torchrec_video import Recorder, Replay, read_clips

pytestmark = pytest.mark.timeout(900)  # JAX compiles each env
ENVS = 3


def own(kind, backend):
    env = kind(backend=backend, num_envs=ENVS, frame_skip=1, seed=0)
    return env, lambda data: env.get_state()["qpos"]


def brax():
    env = BraxEnv("inverted_pendulum", batch_size=[ENVS])
    return env, lambda data: data["state", "pipeline_state", "q"]


def playground():
    env = MujocoPlaygroundEnv(
        "CartpoleBalance", config_overrides={"impl": "jax"}, batch_size=[ENVS]
    )
    return env, lambda data: torch.tensor(np.array(env._current_state.data.qpos))


MAKERS = {
    "mjx": lambda: own(SatelliteEnv, "mjx"),
    "mujoco-torch": lambda: own(Walker2dEnv, "mujoco-torch"),
    "brax": brax,
    "playground": playground,
}


@pytest.mark.parametrize("name", MAKERS)
def test_each_envs_clips_have_its_own_states_across_a_reset_of_one(name, tmp_path):
    base, qpos_of = MAKERS[name]()
    recorder = Recorder(tmp_path, render=Replay.mujoco(size=48), per_episode=True)
    env = base.append_transform(recorder)
    data = env.reset()
    episodes = {(index, 0): [qpos.clone()] for index, qpos in enumerate(qpos_of(data))}
    for step in range(4):
        if step == 2:
            data = env.reset(data.set("_reset", torch.arange(ENVS)[:, None] == 1))
            episodes[1, 1] = [qpos_of(data)[1].clone()]
        data = env.step_mdp(env.step(data.set("action", env.action_spec.zero() + 0.1)))
        for index, qpos in enumerate(qpos_of(data)):
            episodes[index, int(index == 1 and step >= 2)].append(qpos.clone())
    with warnings_as("error"):
        env.close()
    clips = {(clip.env, clip.episode): clip for clip in read_clips(tmp_path)}
    assert clips.keys() == episodes.keys()
    for key, clip in clips.items():
        np.testing.assert_allclose(clip.data()["state/qpos"], np.stack(episodes[key]), 1e-5, 1e-6)
        assert clip.frames().float().std() > 5
        assert clip.fps == pytest.approx(1 / float(base.dt))


def test_a_brax_env_that_resets_itself_never_shows_its_first_state_as_the_last(tmp_path):
    import brax.envs

    inner = brax.envs.create("inverted_pendulum", episode_length=3)
    recorder = Recorder(tmp_path, render=Replay.mujoco(size=48), per_episode=True, envs=1)
    env = BraxWrapper(inner, batch_size=[2]).append_transform(recorder)
    collector = Collector(env, frames_per_batch=8, total_frames=8)
    list(collector), collector.shutdown()
    first, *_, before, last = read_clips(tmp_path)[0].data()["state/qpos"].tolist()
    assert last == before != first
