"""Why real mjlab robots fell: terms, causes, counts, labels, markers and the last state."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
import torch

from tests.states.kit import frames_of, matches
from torchrec_video import Event, Recorder, Replay, read_clips

GO1, LIFT = "Mjlab-Velocity-Flat-Unitree-Go1", "Mjlab-Lift-Cube-Yam"
TRACKING = "Mjlab-Tracking-Flat-Unitree-G1"
pytestmark = pytest.mark.timeout(900)  # Warp first compiles its kernels


def make(task, envs, folder):
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg(task)
    cfg.scene.num_envs, cfg.seed = envs, 0
    cfg.viewer.height, cfg.viewer.width, cfg.viewer.max_extra_envs = 150, 200, 0
    cfg.viewer.enable_shadows = cfg.viewer.enable_reflections = False
    if task == TRACKING:
        cfg.commands["motion"].motion_file = swaying(cfg, folder / "motion.npz")
    return ManagerBasedRlEnv(cfg, "cpu")


def swaying(cfg, file, steps=200):
    """A motion in which the robot stands and swings its joints."""
    import mujoco

    model = cfg.scene.entities["robot"].build().spec.compile()
    data, poses = mujoco.MjData(model), []
    for step in range(steps):
        mujoco.mj_resetDataKeyframe(model, data, 0)
        data.qpos[7:] += 0.1 * np.sin(step / 10)
        mujoco.mj_kinematics(model, data)
        poses.append((data.qpos[7:].copy(), data.xpos[1:].copy(), data.xquat[1:].copy()))
    joints, positions, rotations = map(np.array, zip(*poses, strict=True))
    still = dict.fromkeys(("body_lin_vel_w", "body_ang_vel_w"), 0 * positions)
    np.savez(
        file,
        joint_pos=joints,
        joint_vel=0 * joints,
        body_pos_w=positions,
        body_quat_w=rotations,
        **still,
    )
    return str(file)


def flail(env, steps, strength=3.0, period=1):
    """What the env returned, and for each step its commands before it and its terminations."""
    random, base, returned, seen = torch.Generator().manual_seed(0), env.unwrapped, [], []
    commands, ends = base.command_manager, base.termination_manager
    env.reset(seed=0)
    for step in range(steps):
        had = {name: commands.get_command(name).clone() for name in commands.active_terms}
        with torch.inference_mode():  # as under rsl_rl
            if not step % period:
                action = strength * torch.randn(base.action_space.shape, generator=random)
            observation, reward, *_ = env.step(action)
        returned.append((observation["actor"].tolist(), reward.tolist()))
        causes = [name for name in ends.active_terms if not ends.get_term_cfg(name).time_out]
        seen.append((had, {name: ends.get_term(name).clone() for name in causes}))
    return returned, seen


def watching(folder, **options):
    """The README's recipe. These tests look at its numbers, so nothing is drawn."""
    fell = Event("terms/termination", before=100, after=0, limit=2, per=2000, name="fell")
    options = {"event_trigger": fell, "data": ["action", "terms", "observation/actor"]} | options
    recorder = Recorder(folder, render=Replay.mujoco(), **options)
    recorder._recording._drawing.start = lambda: None
    return recorder


def tilt(qpos):
    """In degrees."""
    return np.degrees(np.arccos(1 - 2 * (qpos[..., 4] ** 2 + qpos[..., 5] ** 2)))


@pytest.mark.parametrize(("task", "steps"), [(GO1, 70), (LIFT, 80), (TRACKING, 30)])
def test_terms_and_counts_are_those_of_a_plain_loop_and_the_run_is_the_same(tmp_path, task, steps):
    envs = 32 if task == LIFT else 8
    moves = {"period": 20 if task == LIFT else 1}  # an arm needs time to reach the ground
    with watching(tmp_path / "videos") as recorder:
        returned, seen = flail(recorder.wrap(make(task, envs, tmp_path)), steps, **moves)
    assert returned == flail(make(task, envs, tmp_path), steps, **moves)[0]
    counts = Counter()
    for _, causes in seen:
        counts += {f"fell/{name}": int(flags.sum()) for name, flags in causes.items()}
    assert recorder.stats.counts == counts
    clips = read_clips(tmp_path / "videos", undrawn=True)
    assert len(clips) >= 2
    for clip in clips:
        data, (commands, causes) = clip.data(), seen[clip.step]
        rewards = [
            x for name, x in data.items() if name.startswith("terms/reward/") and "." not in name
        ]
        assert np.sum(rewards, 0)[1:] == pytest.approx(data["reward"][1:], abs=1e-4, rel=1e-4)
        assert causes[clip.cause][clip.env]
        assert data[f"terms/termination/{clip.cause}"].nonzero()[0].tolist() == [clip.event_frame]
        for name, command in commands.items():
            assert data[f"terms/command/{name}"][-1].tolist() == command[clip.env].tolist()
        assert {"action", "state/qpos", "observation/actor"} < clip.labels().keys()
        for name, labels in clip.labels().items():
            assert len(labels) == data[name].shape[1]
        if task == GO1:
            assert tilt(data["state/qpos"][:-1]).max() < 72
            assert tilt(data["state/qpos"][-1]) > 69  # the limit is 70, and mjlab a substep late
            assert clip.labels()["action"][:2] == ["FR_hip_joint", "FR_thigh_joint"]


@pytest.mark.parametrize("between", ["a recorder", "mjlab's video wrapper"])
def test_a_recorder_over_another_wrapper_ends_on_the_fall(tmp_path, between):
    from mjlab.utils.wrappers import VideoRecorder

    env, inner = make(GO1, 8, tmp_path), watching(tmp_path / "inner")
    if between == "a recorder":
        env = inner.wrap(env)
    else:
        env = VideoRecorder(env, tmp_path / "own", step_trigger=lambda step: False)
    values = {"values": lambda env: {"own": env.sim.data.qpos}, "data": "own"}
    with inner, watching(tmp_path / "outer", **values) as outer:
        flail(outer.wrap(env), 70)
    assert len(read_clips(tmp_path, undrawn=True)) == (4 if between == "a recorder" else 2)
    for clip in read_clips(tmp_path, undrawn=True):
        qpos = clip.data()["state/qpos"]
        assert tilt(qpos[-1]) > 69
        assert clip.data().get("own", qpos)[-1].tolist() == qpos[-1].tolist()


def mjlabs_picture(env, has_markers):
    """Of the second env. A replay in software has no multisampling."""
    from mjlab.viewer.offscreen_renderer import OffscreenRenderer

    viewer, sim = dataclasses.replace(env.cfg.viewer, env_idx=1), env.sim
    renderer = OffscreenRenderer(sim.mj_model, viewer, env.scene, sim.model, sim.expanded_fields)
    renderer._model.vis.quality.offsamples = 0
    renderer.initialize()
    renderer.update(sim.data, env.command_manager.debug_vis if has_markers else None)
    picture = renderer.render()
    renderer.close()
    return picture


@pytest.mark.parametrize("task", [GO1, LIFT, TRACKING])
def test_the_markers_lie_where_mjlab_draws_them(tmp_path, task):
    from PIL import Image

    env = base = make(task, 2, tmp_path)
    for markers in True, False:
        options = {"envs": [1], "step_trigger": lambda step: step == 4, "format": "png"}
        env = Recorder(
            tmp_path / str(markers), render=Replay.mujoco(markers=markers), **options
        ).wrap(env)
    flail(env, 5, strength=0.5)
    live = [mjlabs_picture(base, has_markers) for has_markers in (True, False)]
    env.close()
    drawn = [frames_of(read_clips(tmp_path / name))[0] for name in ("True", "False")]
    Image.fromarray(np.hstack([*live, *drawn])).save(tmp_path / "theirs_and_ours.png")
    assert (matches(drawn, live), matches(drawn, live[::-1])) == ([True] * 2, [False] * 2)


@pytest.mark.parametrize("native_autoreset", [False, True])
def test_in_torchrls_wrapper_a_fall_has_its_cause_terms_and_last_state(tmp_path, native_autoreset):
    from torchrl.envs import MJLabWrapper

    inner, last_states = make(GO1, 4, tmp_path), []
    reset = inner._reset_idx

    def noting_reset(envs):
        last_states.extend(inner.sim.data.qpos[envs].tolist())
        reset(envs)

    inner._reset_idx = noting_reset
    inner.termination_manager.get_term_cfg("fell_over").params["limit_angle"] = 0.15
    fell = Event("terms/termination", before=3, after=0, limit=2, per=999, name="fell")
    options = {"event_trigger": fell, "data": ["action", "terms"]}
    recorder = Recorder(tmp_path, render=Replay.mujoco(size=48), **options)
    env = MJLabWrapper(inner, native_autoreset=native_autoreset).append_transform(recorder)
    data = env.reset()
    for _ in range(20):
        _, data = env.step_and_maybe_reset(data.set("action", 3 * torch.randn(4, 12)))
    env.close()
    clips = read_clips(tmp_path)
    assert [(clip.cause, clip.fps) for clip in clips] == [("fell_over", 50)] * 2
    for clip in clips:
        data = clip.data()
        terms = sum(data[f"terms/reward/{name}"] for name in inner.reward_manager.active_terms)
        assert terms[1:] == pytest.approx(data["reward"][1:], abs=1e-5)
        assert data["state/qpos"][-1].tolist() in last_states
        assert clip.frames().float().std() > 10
