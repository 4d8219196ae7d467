"""`wrap` on real mjlab robots, and under rsl_rl's runner. `make test-sims` runs these."""

import dataclasses

import numpy as np
import pytest
import torch

from tests.states.kit import frames_of, matches
from torchrec_video import Event, Recorder, Replay, read_clips

TASK = "Mjlab-Velocity-Flat-Unitree-Go1"
pytestmark = pytest.mark.timeout(900)  # Warp first compiles its kernels


def robots(count=4, auto_reset=True, render_mode="rgb_array", seconds=0.1, edit=lambda cfg: None):
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg(TASK)
    cfg.scene.num_envs, cfg.auto_reset, cfg.episode_length_s = count, auto_reset, seconds
    cfg.viewer.height, cfg.viewer.width, cfg.viewer.max_extra_envs = 48, 64, 0
    cfg.viewer.enable_shadows = cfg.viewer.enable_reflections = False
    edit(cfg)
    return ManagerBasedRlEnv(cfg, "cpu", render_mode)


@pytest.mark.parametrize("auto_reset", [True, False])
def test_the_viewport_follows_the_first_robots_episodes(tmp_path, auto_reset):
    env = Recorder(tmp_path, per_episode=True).wrap(robots(auto_reset=auto_reset))
    env.reset()
    rewards = []
    for _ in range(10):
        _, reward, terminated, truncated, _ = env.step(torch.zeros(env.action_space.shape))
        rewards.append(reward[0].item())
        if not auto_reset and (done := terminated | truncated).any():
            env.reset(env_ids=done.nonzero().flatten())
    env.close()
    clips = read_clips(tmp_path)
    found = [(clip.env, clip.num_frames, clip.truncated, clip.fps) for clip in clips]
    assert found == [(None, 6, True, 50)] * 2
    assert [c.episode_return for c in clips] == pytest.approx([sum(rewards[:5]), sum(rewards[5:])])
    assert clips[0].frames().float().std() > 10


@pytest.mark.parametrize("is_outside", [False, True])
def test_rsl_rl_trains_on_it(tmp_path, is_outside):
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_rl_cfg

    recorder, env = Recorder(tmp_path / "videos", episode_trigger=1), robots()
    if is_outside:
        env = recorder.wrap(RslRlVecEnvWrapper(env))
    else:
        env = RslRlVecEnvWrapper(recorder.wrap(env))
    cfg = dataclasses.asdict(load_rl_cfg(TASK)) | {"num_steps_per_env": 6, "logger": "tensorboard"}
    MjlabOnPolicyRunner(env, cfg, str(tmp_path / "logs"), "cpu").learn(
        3, init_at_random_ep_len=True
    )
    env.close()
    lengths = [clip.episode_length for clip in read_clips(tmp_path / "videos") if clip.complete]
    assert (lengths[0] <= 5, lengths[1:3]) == (True, [5, 5])


def test_robots_with_no_camera_leave_clips_of_their_falls(tmp_path):
    fell = Event("terminated", before=30, after=0, limit=2, per=2000, name="fell")
    replay = Replay.mujoco(size=(60, 80))
    recorder = Recorder(tmp_path, render=replay, event_trigger=fell, data="action", format="png")
    (env := recorder.wrap(robots(16, render_mode=None, seconds=20))).reset(seed=0)
    positions = []
    while recorder.stats.events < 2:
        assert len(positions) < 400
        env.step(3 * torch.randn(env.action_space.shape))
        positions.append(env.sim.data.qpos[:].clone())
    env.close()
    for clip in (clips := read_clips(tmp_path)):
        data, frames = clip.data(), clip.frames().float()
        assert data["state/qpos"][-2].tolist() == positions[clip.step - 1][clip.env].tolist()
        assert (data["action"].shape, data["terminated"][-1]) == ((clip.num_frames, 12), True)
        middle = frames[..., 20:40, 27:53]  # where the camera keeps the robot
        assert middle.std((1, 2, 3)).min() > 15
    assert len(clips) == 2


def mjlabs_picture(env, index):
    """Without multisampling, as a replay in software is."""
    from mjlab.viewer.offscreen_renderer import OffscreenRenderer

    viewer, sim = dataclasses.replace(env.cfg.viewer, env_idx=index), env.sim
    renderer = OffscreenRenderer(sim.mj_model, viewer, env.scene, sim.model, sim.expanded_fields)
    renderer._model.vis.quality.offsamples = 0
    renderer.initialize(), renderer.update(sim.data)
    picture = renderer.render()
    renderer.close()
    return picture


def first_frames(folder, env):
    """Each env's replay, and mjlab's own picture of it."""
    replay = Replay.mujoco(markers=False)
    with Recorder(folder, render=replay, per_episode=True, format="png") as recorder:
        (wrapped := recorder.wrap(env)).reset(seed=0)
        live = [mjlabs_picture(env, index) for index in range(env.num_envs)]
        wrapped.step(torch.zeros(env.action_space.shape))
    return frames_of(sorted(read_clips(folder), key=lambda clip: clip.env))[::2], live


@pytest.mark.parametrize("origin", ["ASSET_BODY", "ASSET_ROOT", "WORLD"])
def test_the_view_is_that_of_the_viewers_settings(tmp_path, origin):
    def edit(cfg):
        cfg.viewer.origin_type, cfg.viewer.body_name = cfg.viewer.OriginType[origin], "FL_calf"

    drawn, live = first_frames(tmp_path, robots(1, render_mode=None, edit=edit))
    assert (matches(drawn, live), np.std(live) > 10) == ([True], True)


def test_each_world_has_its_own_mesh(tmp_path):
    import mjlab.tasks  # noqa: F401
    import mujoco
    from mjlab.entity.variants import VariantEntityCfg
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    def prop(vertices):
        return lambda: mujoco.MjSpec.from_string(
            f"""<mujoco><asset><mesh name="shape" vertex="{vertices}" scale=".1 .1 .1"/></asset>
            <worldbody><body name="cube"><freejoint/>
            <geom name="cube_geom" type="mesh" mesh="shape" rgba="1 0 0 1"/>
            </body></worldbody></mujoco>"""
        )

    base = "-1 -1 0 -1 1 0 1 -1 0 1 1 0"
    cfg = load_env_cfg("Mjlab-Lift-Cube-Yam")
    cfg.scene.entities["cube"] = VariantEntityCfg(
        variants={"cone": prop(f"{base} 0 0 3"), "box": prop(f"{base} {base.replace('0', '1')}")}
    )
    viewer, cfg.scene.num_envs = cfg.viewer, 2
    viewer.entity_name, viewer.body_name, viewer.distance = "cube", "cube", 0.7
    viewer.height, viewer.width, viewer.max_extra_envs = 96, 96, 0
    viewer.enable_shadows = viewer.enable_reflections = False
    drawn, live = first_frames(tmp_path, ManagerBasedRlEnv(cfg, "cpu"))
    assert (matches(drawn, live), matches(drawn, live[::-1])) == ([True] * 2, [False] * 2)
