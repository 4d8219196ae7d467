"""`Replay.mujoco` draws what the env itself renders."""

import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs import DMControlEnv, GymEnv, ParallelEnv, SerialEnv

from tests.kit import GymClock, decode, needs, rare, run, slow
from tests.states.kit import frames_of, matches
from torchrec_video import Event, Recorder, Replay, read_clips

mujoco = pytest.importorskip("mujoco")
SMALL = {"width": 48, "height": 48}
BALL = """<mujoco><worldbody><light pos="0 0 3"/><camera name="top" pos="0 0 3"/>
<camera name="side" pos="0 -3 0" xyaxes="1 0 0 0 0 1"/>
<body><freejoint/><geom size=".3" rgba="1 0 0 1"/></body></worldbody></mujoco>"""


def both_ways(folder, play, replay):
    """The same seeded run, rendered live and drawn from states."""
    found = []
    for name, render in (("live", True), ("states", replay)):
        recorder = Recorder(folder / name, render=render, per_episode=True, format="png")
        play(recorder)
        found.append(sorted(recorder.dump(), key=lambda clip: (clip.env, clip.episode)))
    assert len(found[0]) == len(found[1]) > 1
    for live, drawn in zip(*found, strict=True):
        assert live.frames().float().std() > 10
        assert all(matches(frames_of([live]), frames_of([drawn])))
    return found[1]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("Hopper-v5", "sync"),
        slow("Ant-v5", "async"),
        slow("Reacher-v5", "sync"),
        slow("Humanoid-v5", None),
    ],
)
def test_gymnasium(tmp_path, name, mode):
    def play(recorder):
        options = SMALL | {"render_mode": "rgb_array", "max_episode_steps": 3}
        workers = {"context": "spawn"} if mode == "async" else {}  # OSMesa does not survive a fork
        env = (
            gymnasium.make_vec(name, 2, mode, workers, **options)
            if mode
            else gymnasium.make(name, **options)
        )
        (env := recorder.wrap(env)).reset(seed=0), env.action_space.seed(0)
        for _ in range(5):
            if env.step(env.action_space.sample())[3] is True:
                env.reset()
        env.close()

    clips = both_ways(tmp_path, play, Replay.mujoco())
    assert len(clips[0].data()["state/qpos"]) == 4
    assert len(list(tmp_path.glob("states/*.mjb"))) == 1


@pytest.mark.parametrize("kind", [SerialEnv, slow(ParallelEnv)])
@pytest.mark.parametrize("library", ["dm_control", "gymnasium"])
def test_torchrl_with_a_goal_that_moves_in_the_model(tmp_path, kind, library):
    pytest.importorskip(library)

    def make():
        if library == "dm_control":
            return DMControlEnv("reacher", "easy")
        return GymEnv("InvertedPendulum-v5", render_mode="rgb_array", **SMALL)

    def play(recorder):
        env = kind(2, make).append_transform(recorder)
        env.set_seed(0), torch.manual_seed(0)
        run(env, 1), run(env, 1), env.close()

    clips = both_ways(tmp_path, play, Replay.mujoco())
    goals = {clip.data()["state/model"].tobytes() for clip in clips}
    assert library == "gymnasium" or len(goals) == 4


def test_an_env_without_a_model_is_told_how_at_the_first_reset(tmp_path):
    env = Recorder(tmp_path, render=Replay.mujoco(), episode_trigger=False).wrap(GymClock(3))
    with pytest.raises(TypeError, match=r"Replay\(draw, state="):
        env.reset()
    with pytest.raises(ValueError, match=r"no camera 'tpo'.*'top'"):
        Replay.mujoco(mujoco.MjModel.from_xml_string(BALL), camera="tpo")


@pytest.mark.slow
def test_a_machine_that_cannot_draw_says_so_once_and_the_command_draws_later(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disabled")
    replay = Replay.mujoco(mujoco.MjModel.from_xml_string(BALL), camera=["top", 1], size=32)
    fell = Event("terminated", before=2, limit=1)
    with pytest.warns(UserWarning, match="cannot draw.*torchrec-video draw") as caught:  # noqa: PT031, SIM117
        with Recorder(tmp_path, render=replay, event_trigger=fell) as recorder:
            for step in range(4):
                qpos = torch.tensor([[0, 0, 0, 1, 0, 0, 0], [step / 4, 0, 0, 1, 0, 0, 0]])
                recorder.add({"qpos": qpos}, terminated=np.array([False, step == 3]))
    assert (len(caught), read_clips(tmp_path)) == (1, [])

    def draw(*arguments):
        unset = {
            k: v
            for k, v in os.environ.items()
            if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
        }
        command = [sys.executable, "-m", "torchrec_video", "draw", *map(str, arguments)]
        subprocess.run(command, env=unset, cwd=Path(__file__).parents[2], check=True)

    draw(tmp_path)
    (clip,) = read_clips(tmp_path)
    assert (clip.env, clip.event_frame, clip.frames().shape) == (1, 2, (3, 3, 32, 64))
    draw(clip.path, "--camera", "top", "--size", "60x80", "--out", tmp_path / "large.gif")
    red = decode(tmp_path / "large.gif")[..., 0].float().sum(1)
    centres = (red * torch.arange(80)).sum(1) / red.sum(1)
    assert 40 < centres[0] < centres[1] < centres[2]


def test_one_recorder_follows_one_model_after_another(tmp_path):
    with Recorder(tmp_path, render=Replay.mujoco(size=32), per_episode=True) as recorder:
        for name in "InvertedPendulum-v5", "Reacher-v5":
            (env := recorder.wrap(gymnasium.make(name))).reset()
            env.step(env.action_space.sample()), env.close()
    assert [clip.data()["state/qpos"].shape for clip in read_clips(tmp_path)] == [(2, 2), (2, 4)]
    assert len(list(tmp_path.glob("*.mjb"))) == 2


@pytest.mark.parametrize("batch", ["one", "serial", rare("parallel")])
def test_torchrls_own_envs_are_drawn_as_they_render_and_in_their_time(tmp_path, batch):
    envs = needs("torchrl", "0.15").envs
    options = {} if batch == "one" else {"num_envs": 2, "parallel": batch == "parallel"}

    def play(recorder):
        env = envs.HopperEnv(backend="mujoco", seed=0, render_width=48, render_height=48, **options)
        torch.manual_seed(0)
        run(env := env.append_transform(recorder), 3)
        env.close()

    clips = both_ways(tmp_path, play, Replay.mujoco(size=48))
    assert [clip.fps for clip in clips] == pytest.approx([40] * len(clips))
