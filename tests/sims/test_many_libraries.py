"""`wrap` on the real simulators that share a venv. `make test-sims` runs these."""

import numpy as np
import pytest
import torch

from tests.kit import Tape
from torchrec_video import Event, Recorder, read_clips


def recorded(env, **options):
    recorder = Recorder(tape := Tape(), **{"per_episode": True, "max_size": 128} | options)

    def finished():
        recorder.close()
        return [pair for pair in zip(recorder.dump(), tape.videos, strict=True) if pair[0].complete]

    return recorder.wrap(env), finished


def pistons():
    from pettingzoo.butterfly import pistonball_v6

    return pistonball_v6.parallel_env(
        n_pistons=12, random_drop=False, max_cycles=4, render_mode="rgb_array"
    )


def test_pettingzoo():
    env, finished = recorded(pistons(), event_trigger=Event("truncated"), episode_trigger=1)
    totals = []
    for seed in range(2):
        env.reset(seed=seed), totals.append(0)
        while env.agents:
            actions = {agent: np.zeros(1, "f4") for agent in env.agents}
            totals[-1] += sum(env.step(actions)[1].values())
    clips = [clip for clip, _ in finished() if clip.event is None]
    assert [(c.episode_length, c.num_frames, c.truncated) for c in clips] == [(4, 5, True)] * 2
    assert [clip.episode_return for clip in clips] == pytest.approx(totals)


@pytest.mark.parametrize("form", ["inside", "gymnasium", "stable_baselines3"])
def test_supersuit(form):
    import supersuit

    if form == "inside":
        env, finished = recorded(pistons())
        env = supersuit.pettingzoo_env_to_vec_env_v1(env)
    else:
        env = supersuit.pettingzoo_env_to_vec_env_v1(pistons())
        env, finished = recorded(supersuit.concat_vec_envs_v1(env, 2, base_class=form))
    env.reset()
    rewards = np.array([env.step(np.ones((env.num_envs, 1), "f4"))[1] for _ in range(12)])
    totals = (rewards.sum(1) if form == "inside" else rewards[:, 0]).reshape(3, 4).sum(1)
    clips = [clip for clip, _ in finished()]
    assert [clip.episode_length for clip in clips] == [4, 4, 4]
    assert [clip.episode_return for clip in clips] == pytest.approx(totals, abs=1e-3)


def test_rllib():
    import gymnasium
    from ray.rllib.env.multi_agent_env import MultiAgentEnv, make_multi_agent

    kind = make_multi_agent(lambda _: gymnasium.make("CartPole-v1", render_mode="rgb_array"))
    env, finished = recorded(kind({"num_agents": 2}))
    assert isinstance(env, MultiAgentEnv)
    env.reset(seed=0)
    total, steps, ended = 0, 0, {"__all__": False}
    while not ended["__all__"]:  # one pole falls long before the other
        actions = {n: steps % 2 * n for n in range(2) if n not in env.terminateds}
        _, rewards, ended, _, _ = env.step(actions)
        total, steps = total + sum(rewards.values()), steps + 1
    assert [(c.episode_length, c.episode_return) for c, _ in finished()] == [(steps, total)]
    assert total < 2 * steps


def test_envpool_draws_the_chosen_env():
    import envpool

    pool = envpool.make_gymnasium(
        "CartPole-v1", num_envs=4, seed=0, render_mode="rgb_array", max_episode_steps=5
    )
    env, finished = recorded(pool, envs=[2], max_size=4096)
    env.reset()
    shown = [pool.render(env_ids=[2])[0]]
    for step in range(11):
        env.step(np.array([0, 0, 1, 0]))
        env.reset(np.array([1])) if step == 2 else None
        shown.append(pool.render(env_ids=[2])[0])
    clips = finished()
    assert [(clip.env, clip.episode_return) for clip, _ in clips] == [(2, 5), (2, 5)]
    assert np.array_equal(torch.cat([video for _, video in clips]), shown)


@pytest.mark.parametrize("is_vector", [False, True])
def test_mo_gymnasium(is_vector):
    import mo_gymnasium

    def make():
        return mo_gymnasium.make("mo-mountaincar-v0", render_mode="rgb_array", max_episode_steps=3)

    vector = mo_gymnasium.wrappers.vector.MOSyncVectorEnv
    env, finished = recorded(vector([make] * 2) if is_vector else make())
    env.reset()
    total = sum(env.step([0, 0] if is_vector else 0)[1].sum(-1) for _ in range(3))
    assert [clip.episode_return for clip, _ in finished()] == np.ravel(total).tolist()


@pytest.mark.parametrize("form", ["base", "vector", "inside"])
def test_maniskill(form):
    import gymnasium
    import mani_skill.envs  # noqa: F401
    import sapien
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    try:
        sapien.render.get_device_summary()
    except RuntimeError:
        pytest.skip("needs Vulkan. Mesa's lavapipe serves, but not Debian 12's")
    options = {"obs_mode": "rgb", "sim_backend": "physx_cpu", "render_backend": "cpu"}
    env = gymnasium.make("PickCube-v1", max_episode_steps=3, render_mode="rgb_array", **options)
    key = "sensor_data", "base_camera", "rgb"
    env, finished = recorded(ManiSkillVectorEnv(env) if form == "vector" else env, in_keys=key)
    env, last = ManiSkillVectorEnv(env) if form == "inside" else env, []
    env.reset(seed=0)
    for _ in range(6):
        observation, _, _, truncated, info = env.step(torch.ones(1, 8))
        if truncated.all():
            observation = info.get("final_observation", observation)
            last.append(observation["sensor_data"]["base_camera"]["rgb"][0].clone())
            env.reset(options={"env_idx": torch.tensor([0])}) if form == "base" else None
    clips = finished()
    assert [(clip.episode_length, clip.num_frames, clip.fps) for clip, _ in clips] == [
        (3, 4, 20)
    ] * 2
    assert [video[-1].equal(x) for (_, video), x in zip(clips, last, strict=True)] == [True] * 2


def maniskill(**options):
    import gymnasium
    import mani_skill.envs  # noqa: F401
    import sapien

    try:
        sapien.render.get_device_summary()
    except RuntimeError:
        pytest.skip("needs Vulkan. Mesa's lavapipe serves, but not Debian 12's")
    backends = {"sim_backend": "physx_cpu", "render_backend": "cpu"}
    return gymnasium.make("PickCube-v1", render_mode="rgb_array", **backends, **options)


def test_maniskills_vector_wrapper_renders_as_its_env_does(tmp_path):
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    with Recorder(tmp_path, max_size=64) as recorder:
        (env := recorder.wrap(ManiSkillVectorEnv(maniskill()))).reset(seed=0)
        env.step(torch.ones(1, 8))
    (clip,) = read_clips(tmp_path)
    assert (clip.num_frames, clip.frames().float().std() > 10) == (2, True)


def test_maniskills_ignored_terminations_get_a_warning(tmp_path):
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    env = maniskill()
    evaluate = env.unwrapped.evaluate
    env.unwrapped.evaluate = lambda: evaluate() | {"success": torch.ones(1, dtype=torch.bool)}
    recorder = Recorder(tmp_path, per_episode=True, max_size=64)
    (env := ManiSkillVectorEnv(recorder.wrap(env), ignore_terminations=True)).reset(seed=0)
    with pytest.warns(UserWarning, match="`terminated`.*ManiSkillVectorEnv"):
        env.step(torch.ones(1, 8)), env.step(torch.ones(1, 8))
    recorder.close()
