"""Real trainers under `run` learn the same, and their clips show what their envs did."""

import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from tests.kit import needs, rare
from tests.launch.jobs import witness
from tests.launch.kit import finish, job, messages, run, weights_in
from torchrec_video import read_clips, read_episodes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]
CLEARLY_OTHER = 70  # of 255, which no compression explains


@pytest.fixture(autouse=True)
def new_gymnasium(monkeypatch):
    needs("gymnasium", "1.1")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def train(folder, *script, flags=()):
    """Run a trainer with the recorder and without. Return its messages, clips and true episodes."""
    (plain := folder / "plain").mkdir()
    alone = finish(job("trainers", *script), plain, variables={witness.VARIABLE: str(plain)})
    recorded = run(job("trainers", *script), folder, "--to", "videos", *flags)
    assert weights_in(recorded) == weights_in(alone)
    assert not any("fail" in message for message in messages(recorded)), recorded.stderr
    return messages(recorded), read_clips(folder / "videos"), witness.episodes_in(plain)


def green_of(clip):
    return clip.frames()[:, 1].numpy()


def wrong_share(picture, expected):
    return (np.abs(picture.astype(int) - expected) > CLEARLY_OTHER).mean()


def pole_in(state):
    env = CartPoleEnv(render_mode="rgb_array")
    env.state = state
    return env.render()[..., 1]


def assert_shows_an_episode(clip, episodes, picture_of=pole_in, every=1):
    """Some true episode has the clip's return, and each of its pictures at the right frame."""
    frames = green_of(clip)[:, ::every, ::every]

    def is_shown(episode):
        pairs = zip(frames[::-1], episode.views[::-1], strict=True)
        return all(wrong_share(frame, picture_of(view)) < 2e-4 for frame, view in pairs)

    alike = [x for x in episodes if len(x.views) == clip.num_frames == clip.episode_length + 1]
    alike = [x for x in alike if sum(x.rewards) == pytest.approx(clip.episode_return, abs=1e-3)]
    assert any(map(is_shown, alike)), clip


def whole(clips):
    """The end of the job cuts the last one short."""
    return [clip for clip in clips if clip.terminated or clip.truncated]


def steps_of(clips, tag):
    return [clip.step for clip in clips if clip.tag == tag]


def board_in(folder):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (file,) = folder.glob("board/**/events.*")
    return events.EventAccumulator(str(file), {"images": 0}).Reload()


def test_stable_baselines3_on_cartpole(tmp_path):
    told, clips, episodes = train(tmp_path, "sb3_cartpole", flags=["--tensorboard"])
    assert "a batch of 1, as 'events' and 'grid', from its render()" in told[0]
    assert {clip.tag for clip in clips} == {"grid", "eval"}
    assert (steps_of(clips, "grid")[0], steps_of(clips, "eval")) == (0, [2000, 4000])
    for clip in whole(clips):
        assert_shows_an_episode(clip, episodes)
    table = read_episodes(tmp_path / "videos")
    assert 4500 - 500 < table["length"].sum() <= 4500  # with none of the evaluations' steps
    assert (table["return"] == table["length"]).all()
    board = board_in(tmp_path)
    assert [image.step for image in board.Images("eval/env0")] == [2000, 4000]
    assert board.Images("grid/env0")[0].encoded_image_string.startswith(b"GIF")
    logged = {scalar.step for scalar in board.Scalars("time/fps")}
    assert {scalar.step for scalar in board.Scalars("events/mean_return")} <= logged


def test_a_script_in_cleanrls_manner(tmp_path):
    told, clips, episodes = train(tmp_path, "cleanrl", flags=["--tensorboard"])
    assert len(told) == 1
    assert whole(clips)
    for clip in whole(clips):
        assert_shows_an_episode(clip, episodes)
    table = read_episodes(tmp_path / "videos")
    ended = [len(x.rewards) for x in episodes if np.abs(x.views[-1][2]) > np.radians(12)]
    assert sorted(table["return"]) == sorted(ended)
    assert board_in(tmp_path).Images("grid/env0")


@pytest.mark.parametrize(
    ("library", "script", "evaluations"),
    [
        rare("tianshou", "tianshou DummyVectorEnv", 1),
        rare("tianshou", "tianshou SubprocVectorEnv", 1),
        rare("skrl", "skrl", 0),
        rare("rl_zoo3", "rl_zoo3", 2),
    ],
)
def test_other_trainers_on_cartpole(tmp_path, library, script, evaluations):
    pytest.importorskip(library)
    _, clips, episodes = train(tmp_path, *script.split())
    assert steps_of(whole(clips), "grid")
    assert len(steps_of(whole(clips), "eval")) >= evaluations
    for clip in whole(clips):
        assert_shows_an_episode(clip, episodes)


@pytest.mark.rare
def test_stable_baselines3_on_atari(tmp_path):
    pytest.importorskip("cv2")
    _, clips, games = train(tmp_path, "sb3_atari")
    assert (steps_of(whole(clips), "grid")[0], steps_of(whole(clips), "eval")) == (0, [1200])
    for clip in whole(clips):
        frames = green_of(clip)[:, :210:3, :160:2]
        (game, *_) = (x for x in games if wrong_share(frames[-1], x.views[-1]) < 2e-3)
        assert (clip.episode_return, clip.fps) == (sum(game.rewards), 15)
        assert clip.num_frames == pytest.approx(len(game.views) / 4, rel=0.05)
        for index in range(0, len(frames), 20):
            near = game.views[4 * index : 4 * index + 80]  # resets take steps of their own
            assert min(wrong_share(frames[index], view) for view in near) < 2e-3


@pytest.mark.rare
def test_torchrl_with_vmas(tmp_path, display):
    needs("torchrl", "0.11"), pytest.importorskip("vmas")
    told, clips, episodes = train(tmp_path, "torchrl_vmas")
    assert "from its render()" in told[0]
    assert (steps_of(clips, "grid")[0], steps_of(clips, "eval")) == (0, [30, 60])
    for clip in whole(clips):
        assert_shows_an_episode(clip, episodes, lambda view: view, every=4)
