"""Real Isaac Lab 3 on Newton, with the assets of `isaac_assets`. `make test-isaac` runs these."""

import contextlib
import os
import re
import runpy
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.launch.kit import trained_alike
from tests.sims import factor_checks, isaac_assets
from tests.sims.isaac_envs import (
    cluttered_cartpoles,
    config,
    flail,
    make,
    pushed_ants,
    pushes,
    rough_ants,
)
from tests.states.gltf_kit import assert_as_in_mujoco
from tests.states.kit import frames_of
from tests.states.shapes_kit import coloured, drawn_corners
from torchrec_video import Event, Recorder, Replay, read_clips, redraw
from torchrec_video.stored import decode
from torchrec_video.timeline.blocks.planner import Planner

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.timeout(900)  # Warp first compiles its kernels


@pytest.fixture(scope="module", autouse=True)
def assets(tmp_path_factory):
    assert "isaaclab.utils.assets" not in sys.modules  # which reads the variable
    isaac_assets.write_all(folder := tmp_path_factory.mktemp("assets"))
    os.environ["ISAACSIM_ASSET_ROOT"] = str(folder)


@pytest.fixture(autouse=True)
def end_the_simulation():
    """Only one can exist."""
    yield
    from isaaclab.sim import SimulationContext

    SimulationContext.clear_instance()


def watching(folder, **options):
    """The README's recipe."""
    fell = Event("terms/termination", before=100, after=0, limit=2, per=2000, name="fell")
    options = {"event_trigger": fell, "data": ["action", "terms"], "format": "png"} | options
    return Recorder(folder, render=Replay.mujoco(), **options)


@contextlib.contextmanager
def no_user_warning():
    """Isaac Lab uses names that it has deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


def tilt(poses):
    """Of the first body, in radians."""
    return np.arccos(1 - 2 * (poses[..., 0, 3] ** 2 + poses[..., 0, 4] ** 2))


def has_cartpole_ended(poses, origin, limit=np.inf):
    return (np.abs(poses[:, 1, 1] - origin[:, 1]) > 3) | (tilt(poses[:, 2:]) > limit)


def test_ants_on_rough_terrain_leave_their_falls_and_the_run_is_the_same(tmp_path, monkeypatch):
    import mujoco

    plain, counts, commands = make("Isaac-Ant", rough_ants()), Counter(), []

    def note():
        tipped = plain.unwrapped.termination_manager.get_term("tipped")
        counts["fell/tipped"] += int(tipped.sum())
        commands.append(plain.unwrapped.command_manager.get_command("twist").clone())

    expected = flail(plain, 120, note)
    plain.close()
    monkeypatch.setattr(mujoco, "MjrContext", None)  # no renderer in this process
    planned, plan = [], Planner.write_step
    monkeypatch.setattr(Planner, "write_step", lambda *x: planned.append(y := plan(*x)) or y)
    env = (recorder := watching(tmp_path)).wrap(make("Isaac-Ant", rough_ants()))
    with no_user_warning():
        assert flail(env, 120) == expected
        env.close()
    assert recorder.stats.counts == counts
    assert sum(row is not None for row in planned) > 100
    assert len(list(tmp_path.glob("mujoco_*.shapes"))) == 1
    clips = read_clips(tmp_path)
    assert len(clips) == 2
    for clip in clips:
        data, labels = clip.data(), clip.labels()
        assert (clip.cause, clip.fps) == ("tipped", 60)
        assert (
            tilt(data["state/poses/robot"][:-1]).max() <= 1.5 < tilt(data["state/poses/robot"][-1])
        )
        rewards = [x for name, x in data.items() if re.fullmatch(r"terms/reward/\w+", name)]
        assert np.sum(rewards, 0)[1:] == pytest.approx(data["reward"][1:], abs=1e-5)
        assert (
            data["terms/command/twist"][-1].tolist() == commands[clip.step - 1][clip.env].tolist()
        )
        assert np.nanmax(data["terms/contact/feet"]) > 1
        assert labels["action"][:2] == ["front_left_leg", "front_left_foot"]
        assert labels["terms/contact/feet"][0] == "front_left_foot"
        assert labels["state/poses/robot"][0] == "torso"
        for frame in frames_of([clip]):
            assert coloured(frame, "orange")[100:140, 140:180].sum() > 300  # the torso
        redraw(clip, Replay.mujoco(markers=False), out=tmp_path / "bare.gif")
        with_arrows, bare = frames_of([clip])[9], list(decode.pictures(tmp_path / "bare.gif"))[9]
        assert (np.abs(np.array(bare, int) - with_arrows).max(2) > 60).sum() > 30


def test_a_direct_task_ends_on_its_last_pose_with_all_that_moves_in_view(tmp_path):
    expected = flail(plain := make("Isaac-Cartpole-Direct"), 60)
    plain.close()
    env = watching(tmp_path).wrap(make("Isaac-Cartpole-Direct"))
    assert flail(env, 60) == expected
    env.close()
    clips = read_clips(tmp_path)
    assert len(clips) == 2
    for clip in clips:
        data = clip.data()
        ended = has_cartpole_ended(data["state/poses/cartpole"], data["state/origin"])
        assert (clip.cause, ended.nonzero()[0].tolist()) == ("terminated", [clip.num_frames - 1])
        for frame in frames_of([clip]):
            moving = coloured(frame, "red") | coloured(frame, "green")
            assert moving.sum() == moving[1:-1, 1:-1].sum() > 30


def test_episodes_and_clips_have_the_factors_from_before_their_last_step(tmp_path, monkeypatch):
    import warp
    from isaaclab.terrains import TerrainGenerator

    laid, add = {}, TerrainGenerator._add_sub_terrain

    def noting_add(self, mesh, origin, row, column, cfg):
        laid[column] = next(name for name, x in self.cfg.sub_terrains.items() if x is cfg)
        add(self, mesh, origin, row, column, cfg)

    monkeypatch.setattr(TerrainGenerator, "_add_sub_terrain", noting_add)
    env = make("Isaac-Ant", pushed_ants())
    base = env.unwrapped
    terrain, robot = base.scene.terrain, base.scene["robot"]
    pushed, model = factor_checks.Pushes(base, "push"), base.sim.physics_manager.get_model()

    def read():
        friction = warp.to_torch(robot.root_view.get_attribute("shape_material_mu", model))
        return {
            "terrain": [laid[x] for x in terrain.terrain_types.tolist()],
            "level": terrain.terrain_levels.tolist(),
            **factor_checks.elements("twist", base.command_manager.get_command("twist")),
            "seconds_since_push": pushed.seconds_since(),
            "body_mass": robot.data.body_mass.torch[:, 0].tolist(),
            "body_com_pos_b[0]": robot.data.body_com_pos_b.torch[:, 0, 0].tolist(),
            "body_com_pos_b[2]": robot.data.body_com_pos_b.torch[:, 0, 2].tolist(),
            "mean_friction": friction.flatten(1).mean(1).tolist(),
        }

    ended = Event("truncated", before=2, after=0, limit=8, per=999, name="ended")
    with no_user_warning(), watching(tmp_path, event_trigger=ended, data=None) as recorder:
        recorder._recording._drawing.start = lambda: None
        seen = factor_checks.play(recorder.wrap(env), 40, read, strength=1.0)
    env.close()
    rows = factor_checks.assert_rows_have(seen, tmp_path)
    assert len(rows) >= 24
    for name in "level", "body_mass":
        assert any(seen[x["step"] + 1][name][x["env"]] != x[name] for x in rows)
    assert sum(x["seconds_since_push"] > 0 for x in rows) > 2
    factor_checks.assert_clips_have(seen, tmp_path)


def test_a_direct_tasks_timer_runs_on_through_its_resets(tmp_path):
    cfg = config("Isaac-Cartpole-Direct")
    cfg.episode_length_s, cfg.events = 0.2, {"push": pushes("cartpole")}
    cfg.events["push"].func = lambda env, env_ids, velocity_range, asset_cfg: None  # it is bolted
    env = make("Isaac-Cartpole-Direct", cfg)
    pushed = factor_checks.Pushes(env.unwrapped, "push", outlasts_resets=True)

    def read():
        return {"seconds_since_push": pushed.seconds_since()}

    with no_user_warning(), watching(tmp_path, data=None) as recorder:
        recorder._recording._drawing.start = lambda: None
        seen = factor_checks.play(recorder.wrap(env), 100, read, strength=1.0)
    env.close()
    rows = factor_checks.assert_rows_have(seen, tmp_path)
    assert sum(x["seconds_since_push"] > 0 for x in rows) > 2


def newtons_boxes(env):
    """Around the shapes that Newton itself has read for each of the first env's bodies."""
    import newton
    import trimesh
    from scipy.spatial.transform import Rotation

    manager = env.unwrapped.sim.physics_manager
    model, poses = manager.get_model(), manager.get_state_0().body_q.numpy()
    corners, kinds = {}, newton.GeoType
    for index, body in enumerate(model.shape_body.numpy()):
        kind, size = model.shape_type.numpy()[index], model.shape_scale.numpy()[index]
        if body < 0 or model.shape_flags.numpy()[index] & newton.ShapeFlags.SITE:
            continue
        points = {
            kinds.BOX: lambda x: trimesh.creation.box(2 * x).vertices,
            kinds.SPHERE: lambda x: trimesh.creation.icosphere(4, x[0]).vertices,
            kinds.CAPSULE: lambda x: trimesh.creation.capsule(2 * x[1], x[0], [64, 64]).vertices,
            kinds.CYLINDER: lambda x: trimesh.creation.cylinder(x[0], 2 * x[1], 64).vertices,
        }.get(kind, lambda x, n=index: model.shape_source[n].vertices * x)(size)
        for pose in model.shape_transform.numpy()[index], poses[body]:
            points = Rotation.from_quat(pose[3:]).apply(np.array(points)) + pose[:3]
        corners.setdefault(model.body_label[body], []).extend(points)
    return {name: np.array([np.min(x, 0), np.max(x, 0)]) for name, x in corners.items()}


@pytest.mark.parametrize("task", ["Isaac-Ant", "Isaac-Cartpole"])
def test_every_body_is_drawn_where_newton_has_it(tmp_path, monkeypatch, task):
    cfg = rough_ants(3) if task == "Isaac-Ant" else cluttered_cartpoles(3)
    cfg.sim.physics.load_visual_shapes = True
    recorder = watching(tmp_path, event_trigger=None, per_episode=True, episode_trigger=1)
    flail(env := recorder.wrap(make(task, cfg)), 8)
    expected = newtons_boxes(env)
    env.close()
    clips = read_clips(tmp_path)
    assert len(clips) == 3
    for clip in clips:
        theirs = [box for name, box in expected.items() if f"/env_{clip.env}/" in name]
        ours = [[x.min(0), x.max(0)] for x in drawn_corners(clip, -1, monkeypatch).values()]
        assert len(ours) == len(theirs) > 6
        assert np.abs(np.array(ours)[:, None] - theirs).max((2, 3)).min(0).max() < 1e-3
        assert_as_in_mujoco(clip)


def test_each_env_shows_its_own_assets_in_their_colours(tmp_path):
    recorder = watching(tmp_path, event_trigger=None, per_episode=True, episode_trigger=1)
    env = recorder.wrap(make("Isaac-Cartpole", cluttered_cartpoles(4)))
    with no_user_warning():
        flail(env, 3), env.close()
    shown = {}
    for clip in read_clips(tmp_path):
        frame = frames_of([clip])[-1]
        shown[clip.env] = [x for x in ("blue", "cyan", "magenta") if coloured(frame, x).sum() > 20]
        for colour in "yellow", "red", "black", "white":  # the crate, its lid, a ball, the table
            assert coloured(frame, colour).sum() > 20, colour
    assert Counter(map(tuple, shown.values())).keys() == {("blue",), ("cyan",), ("magenta",)}
    assert len(list(tmp_path.glob("mujoco_*.shapes"))) == 1


def test_what_cannot_be_drawn_is_named_in_one_warning(tmp_path):
    import isaaclab.sim as sim
    from isaaclab.assets import AssetBaseCfg
    from pxr import UsdGeom

    cfg = config("Isaac-Cartpole")
    loose = {"rigid_props": sim.UsdPhysicsRigidBodyCfg(), "mass_props": sim.MassCfg(mass=1.0)}
    paint = sim.PreviewSurfaceCfg(diffuse_color=(0.0, 0.0, 1.0))
    cfg.scene.stray = AssetBaseCfg(  # it falls, and no asset has its pose
        prim_path="{ENV_REGEX_NS}/Stray",
        spawn=sim.SphereCfg(radius=1, visual_material=paint, **loose),
    )
    env = watching(tmp_path, event_trigger=None).wrap(make("Isaac-Cartpole", cfg))
    UsdGeom.BasisCurves.Define(env.unwrapped.scene.stage, "/World/Rope")
    with pytest.warns(UserWarning, match="lack Rope, Stray") as caught:
        flail(env, 3), env.close()
    assert len([x for x in caught if "Replay" in str(x.message)]) == 1
    assert not coloured(frames_of(read_clips(tmp_path))[0], "blue").any()


def test_a_scene_that_cannot_be_read_leaves_states_and_numbers(tmp_path, monkeypatch):
    env = watching(tmp_path).wrap(make("Isaac-Cartpole"))
    monkeypatch.delattr("pxr.UsdGeom.XformCache")
    with pytest.warns(UserWarning, match="cannot read this Isaac Lab scene") as caught:
        flail(env, 60), env.close()
    assert len([x for x in caught if x.category is UserWarning]) == 1
    clips = read_clips(tmp_path, undrawn=True)
    assert (len(clips), read_clips(tmp_path)) == (2, [])
    assert {"state/poses/robot", "terms/reward/alive", "action"} < clips[0].data().keys()


@pytest.mark.parametrize("mode", [None, "rgb_array"])
def test_with_no_picture_it_is_told_to_use_replay(tmp_path, mode):
    import gymnasium

    cfg = config("Isaac-Cartpole")
    env = Recorder(tmp_path).wrap(gymnasium.make("Isaac-Cartpole", cfg=cfg, render_mode=mode))
    with pytest.raises(ValueError, match=r"Replay\.mujoco\(\)") as caught:
        flail(env, 2), env.close()
    assert "render_mode" not in str(caught.value)


def play_sb3(env, recorder):
    from isaaclab_rl.sb3 import Sb3VecEnvWrapper

    (env := recorder.wrap(Sb3VecEnvWrapper(env))).reset()
    for _ in range(60):
        env.step(np.ones((4, 1), np.float32))
    return env


def play_torchrl(env, recorder, is_isaacs_own=False):
    from isaaclab_rl.torchrl import IsaacLabTorchRLWrapper
    from torchrl.envs import IsaacLabWrapper

    env = IsaacLabTorchRLWrapper(env) if is_isaacs_own else IsaacLabWrapper(env, device="cpu")
    env = env.append_transform(recorder)
    env.rollout(60, lambda td: td.set("action", torch.ones(4, 1)), break_when_any_done=False)
    return env


@pytest.mark.parametrize("play", [play_sb3, play_torchrl, lambda *x: play_torchrl(*x, True)])
def test_outside_a_librarys_wrapper_a_clip_ends_on_the_last_pose(tmp_path, play):
    play(make("Isaac-Cartpole"), watching(tmp_path)).close()
    clips = read_clips(tmp_path)
    assert len(clips) == 2
    for clip in clips:
        data = clip.data()
        ended = has_cartpole_ended(data["state/poses/robot"], data["state/origin"])
        assert clip.fps == 60
        assert (clip.cause, ended.nonzero()[0].tolist()) == ("cart_out_of_bounds", [len(ended) - 1])


@pytest.mark.parametrize("gives_final", [False, True])
@pytest.mark.parametrize("is_sb3", [False, True])
def test_a_camera_in_the_observation_never_shows_the_next_episode(tmp_path, is_sb3, gives_final):
    from isaaclab.managers import ObservationTermCfg
    from isaaclab_rl.sb3 import Sb3VecEnvWrapper

    def clock(env):
        return env.episode_length_buf.view(-1, 1, 1, 1).expand(-1, 8, 8, 3).byte()

    cfg = config("Isaac-Cartpole", 2)
    cfg.episode_length_s, cfg.compute_final_obs = 3 / 60, gives_final
    cfg.observations.policy.concatenate_terms = False
    cfg.observations.policy.camera = ObservationTermCfg(clock, clip=(0, 255))
    env, key = make("Isaac-Cartpole", cfg), "camera" if is_sb3 else ("policy", "camera")
    recorder = Recorder(tmp_path, in_keys=key, per_episode=True, format="png")
    (env := recorder.wrap(Sb3VecEnvWrapper(env) if is_sb3 else env)).reset()
    for _ in range(6):
        env.step(torch.zeros(2, 1))
    env.close()
    shown = [clip.frames()[:, 0, 0, 0].tolist() for clip in read_clips(tmp_path) if clip.complete]
    assert shown == [[0, 1, 2, 3 if gives_final and not is_sb3 else 2]] * 4


def test_the_example_runs_and_its_folder_draws_without_isaac_lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/isaac_lab/falls.py"), run_name="__main__")
    first, _ = read_clips("videos")
    python = os.environ["PYTHON_WITHOUT_ISAAC"]  # with another version of MuJoCo too
    draw = ["-m", "torchrec_video", "draw", first.path, "--size", "720x1280", "--out", "fall.gif"]
    subprocess.run([python, *draw], check=True)
    from PIL import Image

    picture = np.array(Image.open("fall.gif").convert("RGB"))
    assert (picture.shape, coloured(picture, "orange").sum() > 3000) == ((720, 1280, 3), True)


def test_isaaclab_train_learns_the_same_weights_under_run(tmp_path):
    train = [Path(sys.executable).with_name("isaaclab"), "train", "--rl_library", "rsl_rl"]
    train += ["--task", "Isaac-Cartpole", "--device", "cpu", "--num_envs", "16", "--seed", "0"]
    train += ["--max_iterations", "2", "agent.device=cpu"]
    train += ["env.terminations.cart_out_of_bounds.params.bounds=[-1.0,1.0]"]
    clips = trained_alike(train, tmp_path, "records ManagerBasedRLEnv, a batch of 16")
    assert (clips["events"].cause, "grid" in clips) == ("cart_out_of_bounds", True)
    assert all(coloured(frames_of([clip])[-1], "green").any() for clip in clips.values())


RECIPES = re.findall(r"```py\n(.*?)```", (ROOT / "docs/isaac_lab.md").read_text(), re.S)


@pytest.mark.parametrize("code", RECIPES, ids=range(len(RECIPES)))
def test_a_recipe_of_the_manual_trains_and_leaves_clips(tmp_path, monkeypatch, code):
    from importlib.metadata import version

    import gymnasium
    from isaaclab_rl.rsl_rl import RslRlVecEnvWrapper, handle_deprecated_rsl_rl_cfg
    from isaaclab_tasks.utils import load_cfg_from_registry
    from rsl_rl.runners import OnPolicyRunner

    monkeypatch.chdir(tmp_path)
    names = {"gym": gymnasium, "task": "Isaac-Cartpole", "env_cfg": config("Isaac-Cartpole", 16)}
    names["env_cfg"].terminations.cart_out_of_bounds.params["bounds"] = -1.0, 1.0
    names |= {"RslRlVecEnvWrapper": RslRlVecEnvWrapper}
    exec(RECIPES[0].partition("\n\n")[0] + "\n" + code, names)  # with the first one's imports
    agent = load_cfg_from_registry("Isaac-Cartpole", "rsl_rl_cfg_entry_point")
    agent = handle_deprecated_rsl_rl_cfg(agent, version("rsl-rl-lib"))
    OnPolicyRunner(names["env"], agent.to_dict(), "logs", "cpu").learn(3, True)
    names["env"].close()
    assert all(coloured(frames_of([clip])[-1], "green").any() for clip in read_clips("videos"))
    assert read_clips("videos")
