"""`wrap` and the loggers with Tianshou, Atari, Crafter and SwanLab. See `make test-trainers`."""

import ale_py
import crafter
import gymnasium
import numpy as np
import pytest
import swanlab
from stable_baselines3.common.env_util import make_atari_env
from tianshou.env import DummyVectorEnv

from tests.kit import LOSSLESS, decode, error, scene
from torchrec_video import Recorder, read_clips

gymnasium.register_envs(ale_py)


def test_tianshous_vector_env_is_refused_at_once(tmp_path):
    envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array")] * 2)
    with pytest.raises(TypeError, match="Wrap one env"):
        Recorder(tmp_path).wrap(envs)


def test_outside_the_atari_wrappers_a_clip_is_a_game_with_its_score_and_in_its_time(tmp_path):
    recorder = Recorder(tmp_path, per_episode=True, episode_trigger=1000, render=True)
    env = recorder.wrap(make_atari_env("SpaceInvadersNoFrameskip-v4", seed=0))
    env.reset()
    random, lives, info = np.random.default_rng(0), 0, {}
    while "episode" not in info:
        _, _, (done,), (info,) = env.step(random.integers(6, size=1))
        lives += done
    env.close()
    (clip,) = read_clips(tmp_path)
    assert (lives, clip.episode_return, clip.fps) == (3, info["episode"]["r"], 15)


def test_crafter_is_rendered_without_a_mode(tmp_path):
    recorder = Recorder(tmp_path, render=True, encoding=LOSSLESS)
    env = recorder.wrap(crafter.Env(seed=0))
    pictures = [env.reset(), *(env.step(action)[0] for action in (1, 2, 3))]
    recorder.close()
    (clip,) = read_clips(tmp_path)
    assert np.array_equal(clip.frames().permute(0, 2, 3, 1), pictures[: clip.num_frames])


def test_swanlab_gets_the_file_and_keeps_its_own_step(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = swanlab.init(project="mine", mode="offline", log_dir=str(tmp_path / "swan"))
    run.log({"loss": 1})
    with Recorder([tmp_path / "videos", run]) as recorder:
        for frame in scene():
            recorder.add(frame)
        recorder.dump(step=700)
    assert run._ctx.next_step(None) < 700
    run.finish()
    (logged,) = (x for x in (tmp_path / "swan").rglob("*") if x.suffix in (".mp4", ".gif"))
    assert error(decode(logged), scene()) < 6
