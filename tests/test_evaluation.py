"""`success=`, `episode_trigger="reset"`, seeds and `filename=`."""

import gymnasium
import numpy as np
import pytest

from tests.kit import Clock, GymClock, Tape, needs, run
from torchrec_video import Keep, Outcome, Recorder, Text, read_clips
from torchrec_video.compose.overlays.painter import Painter


class Task(GymClock):
    """An even seed succeeds at its second step only. An episode has `2 + seed % 5` steps."""

    def reset(self, *, seed=None, options=None):
        self.goal = 1 if seed is None else seed
        self.lengths = [2 + self.goal % 5]
        return super().reset()[0], {"task": f"goal {self.goal}"}

    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"is_success": np.float32(self.goal % 2 == 0 and self.time == 2)}


def evaluate(to, mode="NextStep", rounds=5, request_at=None, **options):
    needs("gymnasium", "1.1")
    options = {"per_episode": True, "episode_trigger": "reset", "success": "is_success"} | options
    recorder = Recorder(to, format="gif", **options)
    env = recorder.wrap(gymnasium.vector.SyncVectorEnv([lambda: Task(1)] * 4, autoreset_mode=mode))
    for round in range(rounds):
        env.reset(seed=4 * round)
        for step in range(6):
            if step == request_at:
                recorder.start("now", length=2)
            env.step([0] * 4)
    env.close()
    return recorder.dump()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_each_seeded_episode_has_one_clip_and_its_true_result(tmp_path, mode):
    clips = evaluate(tmp_path, mode)
    expected = [(seed, seed % 2 == 0, 2 + seed % 5) for seed in range(20)]
    assert sorted((c.seed, c.success, c.episode_length) for c in clips) == expected
    assert set(read_clips(tmp_path)) == set(clips)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("request_at", [0, 1, 3])
def test_the_open_clips_answer_a_request_and_stay_whole(tmp_path, mode, request_at):
    clips = evaluate(tmp_path, mode, 1, request_at, filename="seed{seed}_{success}")
    assert [(c.path.stem, c.num_frames, c.tag) for c in clips] == [
        (f"seed{seed}_{seed % 2 == 0}", 3 + seed, "video_now" if 2 + seed > request_at else "video")
        for seed in range(4)
    ]


def test_a_request_between_an_evaluations_clips_opens_its_own():
    clips = evaluate(Tape(), "SameStep", 1, 5, envs=1)
    assert [(clip.tag, clip.seed) for clip in clips] == [("video", 0), ("video_now", None)]


def test_episodes_that_the_env_began_have_no_seed_and_no_option_gives_no_success():
    clips = evaluate(Tape(), rounds=1, episode_trigger=1, success=None)
    assert {(c.seed is None, c.episode > 0, c.success) for c in clips} == {
        (False, False, None),
        (True, True, None),
    }


def test_success_may_be_a_function_in_torchrl_and_keep_ranks_by_it(tmp_path):
    options = {"success": lambda step: step["reward"] > 1, "keep": Keep(best=1, by="success")}
    recorder = Recorder(tmp_path, per_episode=True, episode_trigger="reset", **options)
    run(Clock([2, 3]).append_transform(recorder), 7)
    assert [(clip.env, clip.success, clip.seed) for clip in recorder.dump()] == [(1, True, None)]


def test_stable_baselines3_tells_its_seeds():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    recorder = Recorder(Tape(), per_episode=True, episode_trigger="reset")
    env = recorder.wrap(vec_env.DummyVecEnv([lambda: Task(1)] * 2))
    env.seed(5), env.reset(), [env.step(np.zeros(2, int)) for _ in range(3)]
    assert [clip.seed for clip in recorder.dump()] == [5, 6]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_overlays_get_the_success_and_each_episodes_own_text(monkeypatch, mode):
    text, seen = Text(key="task"), set()

    def draw(painter, canvas, group, values):
        columns = values[text], values["episode"], values["outcome"] > 0, values["success"]
        seen.update(zip(*(column.tolist() for column in columns), strict=True))

    monkeypatch.setattr(Painter, "paint", draw)
    evaluate(Tape(), mode, 1, envs=1, episode_trigger=1, overlays=[text, Outcome()])
    assert {row[:2] for row in seen} - {("goal 1", 2)} == {("goal 0", 0), ("goal 1", 1)}
    assert {row[1:] for row in seen if row[2]} == {(0, True, True), (1, True, False)}


def test_filename_holds_once_finished_and_a_taken_name_gets_a_number(tmp_path):
    options = {"filename": "{who}_{success}_{episode_return:.0f}.gif", "data": "action"}
    options |= {"info": {"who": lambda: "../a:b"}, "tag": "eval/run", "envs": [0]}
    clips = evaluate(tmp_path, rounds=1, **options) + evaluate(tmp_path, rounds=1, **options)
    names = [clip.path.relative_to(tmp_path).as_posix() for clip in clips]
    assert names == ["eval/.._a_b_True_2.gif", "eval/.._a_b_True_2_2.gif"]
    assert (read_clips(tmp_path), len(clips[1].data()["action"])) == (clips, 3)
    evaluate(tmp_path, rounds=1, keep=Keep(last=1, resume=True), **options)
    assert len([x for x in tmp_path.glob("eval/*") if x.suffix not in (".csv", ".episodes")]) == 3


@pytest.mark.parametrize(
    ("filename", "message"),
    [
        ("{sucess}", "unknown field 'sucess'"),
        ("{path.parent}", "unknown field"),
        ("{}", "unknown field"),
        ("a/{step}", "tag="),
        ("{step", "brace"),
        ("{step:q}", "bad format"),
    ],
)
def test_a_bad_filename_is_refused_at_once(tmp_path, filename, message):
    with pytest.raises(ValueError, match=message):
        Recorder(tmp_path, filename=filename)
