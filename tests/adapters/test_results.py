"""What a step's results hold, where each loop once had a way of its own."""

import pickle

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule

from tests.kit import GymClock, Tape
from tests.loops_kit import LENGTHS, LOOPS, Walker, pictures_of, play, signal
from torchrec_video import Event, Recorder, read_clips
from torchrec_video.timeline import timeline

WRAPPED = [loop for loop in LOOPS if loop.startswith("wrap")]
KINDS = ["transform", "stored", "add, same step", "add_rollout, same step", "wrap, sb3"]


@pytest.fixture(params=["blocks", "rows"])
def _blocks_or_rows(request, monkeypatch):
    monkeypatch.setattr(timeline, "USES_BLOCKS", request.param == "blocks")


def counts_of(loop, steps, **whens):
    events = [Event(when, before=0, after=0, limit=1, per=99, name=x) for x, when in whens.items()]
    play(loop, recorder := Recorder(Tape(), event_trigger=events, **pictures_of(loop)), steps)
    return recorder.stats.counts


@pytest.mark.usefixtures("_blocks_or_rows")
@pytest.mark.parametrize("loop", WRAPPED)
def test_an_event_fires_on_the_action_of_a_wrapped_env(loop):
    envs = range(1 if "one env" in loop else 3)
    acts = np.array([[0, *(signal("action", env, 0, step) for step in (1, 2, 3))] for env in envs])
    rises = np.count_nonzero((acts[:, 1:] > 0) & (acts[:, :-1] == 0))
    counts = counts_of(loop, 3, key="action", function=lambda step: step["action"] > 0)
    assert counts["key"] == counts["function"] == rises > 0


@pytest.mark.parametrize("loop", ["wrap, sb3", "wrap, same step"])
def test_a_function_gets_an_array_of_a_batchs_infos_also_where_an_episode_ends(loop):
    counts = counts_of(loop, 6, key="deep/hit", function=lambda step: step["deep/hit"] > 0)
    assert counts["function"] == counts["key"] > 0


@pytest.mark.parametrize("loop", [*KINDS, "wrap, managers"])
def test_a_function_finds_the_terms_with_get_and_in(loop):
    counts = counts_of(
        loop,
        6,
        get=lambda step: step.get("terms")["termination"]["terminated"],
        has=lambda step: step["terminated"] & ("terms" in step),
    )
    assert counts == {"get": 3, "has": 3}


@pytest.mark.parametrize("loop", KINDS)
def test_a_misspelt_term_of_an_env_without_managers_is_an_error_at_the_first_step(loop):
    with pytest.raises(ValueError, match=r"fell_ovr.*'terms/termination/terminated'"):
        counts_of(loop, 1, fell="terms/termination/fell_ovr")


@pytest.mark.parametrize("way", ["add_rollout", "two rollouts", "add"])
@pytest.mark.parametrize(
    "schedule", [{"per_episode": True}, {"event_trigger": Event("terminated")}]
)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_loop_that_begins_with_a_step_keeps_its_first_reward(tmp_path, way, schedule, batch):
    frames, reward = np.zeros((5, *batch, 8, 8, 3), np.uint8), np.ones((5, *batch))
    ends = reward.cumsum(0) == 5
    parts = {"add_rollout": [slice(5)], "two rollouts": [slice(1), slice(1, 5)], "add": range(5)}
    with Recorder(tmp_path, format="png", **schedule) as recorder:
        add = recorder.add if way == "add" else recorder.add_rollout
        for part in parts[way]:
            add(frames[part], reward=reward[part], terminated=ends[part])
    found = [(clip.episode_return, clip.episode_length) for clip in read_clips(tmp_path)]
    assert found == [(5, 5)] * reward[0].size


@pytest.mark.usefixtures("_blocks_or_rows")
@pytest.mark.parametrize(
    "loop", [loop for loop in LOOPS if "stored" not in loop and "rollout" not in loop]
)
@pytest.mark.parametrize("pause", [(1, 2), (2,)])
def test_a_fall_on_the_first_step_after_a_pause_is_counted(monkeypatch, loop, pause):
    """Env 0 falls on its third step."""
    recorder = Recorder(Tape(), event_trigger=Event("terminated"), **pictures_of(loop))
    policy = Walker.policy

    def pausing(walker):
        if walker.index == 0:
            recorder.enabled = walker.time + 1 not in pause
        return policy(walker)

    monkeypatch.setattr(Walker, "policy", pausing)
    play(loop, recorder, 3)
    assert recorder.stats.counts == {"event": 1}


@pytest.mark.parametrize("way", ["add", "list", "add_rollout", "render", "observation"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_flipped_view_is_recorded_as_it_looks(way, axis):
    picture = np.flip(np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3), axis)
    with Recorder(tape := Tape(), in_keys="pixels" if way == "observation" else None) as recorder:
        if way == "add_rollout":
            recorder.add_rollout(np.broadcast_to(picture, (2, 8, 8, 3)), reward=np.ones(2))
        elif way in ("add", "list"):
            for _ in range(2):
                recorder.add(picture if way == "add" else [picture])
        else:
            (env := GymClock(9)).draw = lambda: picture
            (env := recorder.wrap(env)).reset()
            env.step(0)
    assert tape.videos[0].tolist() == [picture.tolist()] * 2


@pytest.mark.parametrize("way", ["add", "add_rollout"])
def test_so_is_a_reversed_batch_of_one_env_which_numpy_calls_contiguous(way):
    frames = np.arange(2 * 8 * 8 * 3).astype(np.uint8).reshape(2, 1, 8, 8, 3)[:, ::-1]
    with Recorder(tape := Tape()) as recorder:
        for part in frames if way == "add" else [frames]:
            getattr(recorder, way)(part)
    assert tape.videos[0].tolist() == frames[:, 0].tolist()


@pytest.mark.usefixtures("_blocks_or_rows")
@pytest.mark.parametrize("envs", [1, 2])
def test_so_are_reversed_rewards_flags_and_values(tmp_path, envs):
    def reversed_view(*row):
        return np.array(row[:envs][::-1])[::-1]

    frames = np.arange(envs * 192).reshape(envs, 8, 8, 3).astype(np.uint8)[::-1, ::-1]
    options = {"event_trigger": Event("terminated"), "data": "x", "info": {"x": "x"}}
    with Recorder(tmp_path, format="png", **options) as recorder:
        recorder.add(frames)
        for step in range(1, 5):
            reward, ends = reversed_view(1.0, 9.0), reversed_view(step == 4, False)
            recorder.add(
                frames, reward=reward, terminated=ends, values={"x": reversed_view(step, 0)}
            )
    (clip,) = read_clips(tmp_path)
    assert (clip.episode_return, clip.info, clip.data()["x"][1:].tolist()) == (
        4,
        {"x": 4},
        [1, 2, 3, 4],
    )
    assert clip.frames().permute(0, 2, 3, 1).tolist() == [frames[0].tolist()] * 5


@pytest.mark.parametrize("loop", ["wrap, same step", "wrap, next step", "transform"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_triggered_clips_last_frame_has_the_action_of_the_step_after_it(tmp_path, loop, length):
    actions = {}
    for name, looks_back in {"idle": {}, "reading": {"success": "hit"}}.items():
        trigger = {"step_trigger": lambda step: step % 7 == 5, "video_length": length}
        options = pictures_of(loop) | trigger | looks_back
        play(loop, Recorder(tmp_path / name, data="action", **options), 30)
        actions[name] = [clip.data()["action"] for clip in read_clips(tmp_path / name)]
    assert len(actions["idle"]) == 4
    np.testing.assert_equal(actions["idle"], actions["reading"])


def test_a_function_in_torchrl_gets_a_real_tensordict_of_its_own(tmp_path):
    double = TensorDictModule(lambda reward: 2 * reward, ["reward"], ["doubled"])
    seen = []

    def when(step):
        again = pickle.loads(pickle.dumps(torch.stack([step, step])[0]))
        seen.append(("doubled" in step, pickle.loads(pickle.dumps(step)).batch_size))
        return (double(step)["doubled"] != 2 * again["reward"]) | step["action"].isnan()[:, None]

    with Recorder(tmp_path, event_trigger=Event(when), **pictures_of("transform")) as recorder:
        play("transform", recorder, 5)
    assert seen == [(False, (len(LENGTHS),))] * 5
    assert not recorder.stats.counts
