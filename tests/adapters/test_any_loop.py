"""`add`, `wrap`, `step=`, `info=` and the forms of `render=`."""

import copy
import functools
import gc
import json
import math
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import DMControlEnv, GymWrapper, ParallelEnv, StepCounter

from tests.kit import (
    Clock,
    Collector,
    GymClock,
    Tape,
    attach,
    moments,
    needs,
    run,
    scene,
    single,
    slow,
    story,
    warnings_as,
)
from torchrec_video import Camera, Label, Recorder, read_clips

EXAMPLES = Path(__file__).parents[2] / "examples"


def batch(t, count=2):
    return np.stack([np.full((8, 8, 3), (i + 1, 0, t), np.uint8) for i in range(count)])


class Dlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        torch.from_numpy,
        lambda x: torch.from_numpy(x).permute(0, 3, 1, 2) / 255,
        list,
        lambda x: tuple(map(Image.fromarray, x)),
        lambda x: {"front": x},
        lambda x: lambda: x,
        Dlpack,
    ],
)
@pytest.mark.parametrize("column", [list, np.array, lambda x: torch.tensor(x).view(2, 1)])
def test_any_form_of_frames_and_flags_gives_the_same_clips(form, column):
    with Recorder(tape := Tape(), per_episode=True) as recorder:
        recorder.add(form(batch(0)))
        for t in (1, 2):
            recorder.add(form(batch(t)), reward=column([1, 2]), terminated=column([t == 2, False]))
    assert list(map(story, tape.videos)) == [[[(i, 0, t)] for t in range(3)] for i in (0, 1)]
    assert [(c.episode_return, c.terminated) for c in recorder.dump()] == [(2, True), (4, False)]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_without_flags_each_call_is_one_frame(count):
    frames, buffer = scene(count), torch.empty(48, 64, 3, dtype=torch.uint8)
    with Recorder(tape := Tape()) as recorder:
        for frame in frames:
            recorder.add(buffer.copy_(frame))
    assert torch.equal(tape.videos[0], frames)


def test_flags_tell_a_gray_batch_from_one_image_and_one_env_takes_plain_numbers():
    with Recorder(tape := Tape()) as recorder:
        recorder.add(batch(0, 4)[..., 0])
        recorder.add(batch(1, 4)[..., 0], reward=np.ones(4))
    assert tape.videos[0][:, ::8, ::8, 0].tolist() == [[[1, 2], [3, 4]]] * 2
    with Recorder(tape := Tape(), per_episode=True) as recorder:
        for _ in range(2):
            recorder.add(batch(0)[0])
            recorder.add(batch(1)[0], reward=1.5, terminated=True, truncated=False)
    assert [(c.episode, c.episode_return, c.num_frames) for c in recorder.dump()] == [
        (0, 1.5, 2),
        (1, 1.5, 2),
    ]


@pytest.mark.parametrize(
    ("options", "calls"),
    [({"step_trigger": 10, "video_length": 2}, 4), ({"episode_trigger": lambda n: n == 1}, 0)],
)
def test_a_function_is_called_only_for_the_pictures_that_are_needed(options, calls):
    seen = []
    with Recorder(Tape(), **options) as recorder:
        recorder.add(lambda: seen.append(1) or batch(0))
        for _ in range(20):
            recorder.add(lambda: seen.append(1) or batch(0), reward=np.ones(2))
    assert len(seen) == calls


def test_a_same_step_env_without_first_is_warned_about_once():
    with (
        warnings_as("always", record=True) as caught,
        Recorder(Tape()) as recorder,
    ):
        recorder.add(batch(0))
        for t in range(6):
            recorder.add(batch(t), reward=np.ones(2), terminated=np.array([t % 2, 0]))
    assert ["first=terminated | truncated" in str(w.message) for w in caught] == [True]


@pytest.mark.parametrize("at", [1, 3])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"frames": batch(9), "reward": np.ones(3)}, r"\[[23].*[23] env"),
        (
            {"frames": batch(9), "reward": np.ones(2), "truncated": [0] * 5},
            r"truncated.*\[5\].*2 env",
        ),
        ({"frames": batch(9, 3), "reward": np.ones(2)}, r"\[3, 8, 8, 3\].*2 env"),
        ({"frames": list(batch(9, 3)), "reward": np.ones(2)}, r"\[3\].*2 env"),
    ],
)
def test_bad_input_names_the_shapes_and_loses_nothing(bad, message, at):
    with Recorder(tape := Tape()) as recorder:
        recorder.add(batch(0))
        for t in (1, 2, 3):
            if t == at:
                with pytest.raises(ValueError, match=message):
                    recorder.add(**bad)
            recorder.add(batch(t), reward=np.ones(2))
    assert moments(tape.videos[0], 1) == [(0, t) for t in range(4)]


def test_after_close_the_batch_may_have_another_size():
    recorder = Recorder(tape := Tape())
    for count in (2, 4):
        recorder.add(batch(0, count))
        recorder.add(batch(1, count), reward=np.ones(count))
        recorder.close()
    recorder.add(batch(0)), recorder.close()  # a reset alone is no frame
    assert [len(story(video)[1]) for video in tape.videos] == [2, 4]


@pytest.mark.parametrize("sign", ["step_count", "traj_ids", "pixels"])
def test_one_step_of_many_envs_as_stored_data_points_to_add(sign):
    env = Clock([9] * 3)
    data = (env.append_transform(StepCounter()) if sign == "step_count" else env).rollout(3)
    if sign == "traj_ids":
        data["collector", "traj_ids"] = torch.arange(3).view(3, 1).expand(3, 3)
    with Recorder(Tape()) as recorder:
        with warnings_as("error"):
            recorder(data[0].rename(None)), recorder(data[1].rename(None))
        with pytest.warns(UserWarning, match=r"recorder\.add"):
            recorder(data[:, 1]), recorder(data[:, 2])


def test_an_unknown_kind_of_env_is_refused():
    with pytest.raises(TypeError, match=r"builtins\.dict.*recorder\.add"):
        Recorder(Tape()).wrap({})


class Reporting(GymClock):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"t": self.time} | (
            {"won": self.index == 1, "how": "fell"} if result[2] else {}
        )


def reporting(kind):
    makers = [functools.partial(Reporting, n, i) for i, n in enumerate([2, 3])]
    if kind == "sb3":
        return pytest.importorskip("stable_baselines3.common.vec_env").DummyVecEnv(makers)
    return gymnasium.vector.SyncVectorEnv(
        makers, autoreset_mode=gymnasium.vector.AutoresetMode[kind]
    )


@pytest.mark.parametrize("kind", ["NEXT_STEP", "SAME_STEP", "sb3"])
@pytest.mark.parametrize("in_keys", [None, "pixels"])
def test_a_wrapper_returns_what_the_env_does_and_knows_each_episodes_last_info(kind, in_keys):
    needs("gymnasium", "1.1")
    info = {"t": "t", "won": "won", "how": "how", "action": "action"}
    recorder = Recorder(tape := Tape(), per_episode=True, info=info, in_keys=in_keys)
    env, plain = recorder.wrap(reporting(kind)), reporting(kind)
    np.testing.assert_equal(env.reset(), plain.reset())
    for _ in range(3):
        assert repr(env.step(np.array([0, 1]))) == repr(plain.step(np.array([0, 1])))
    clips = [clip for clip in recorder.dump() if clip.complete]
    assert [clip.info for clip in clips] == [
        {"t": 2, "won": False, "how": "fell", "action": 0},
        {"t": 3, "won": True, "how": "fell", "action": 1},
    ]
    last = 2 if in_keys or kind == "NEXT_STEP" else 1
    assert (moments(tape.videos[0]), clips[0].fps) == ([(0, 0), (0, 1), (0, last)], 10)


@pytest.mark.parametrize("kind", ["NEXT_STEP", "sb3"])
def test_a_wrapper_renders_only_the_chosen_envs_on_captured_steps(kind):
    needs("gymnasium", "1.1")
    base = reporting(kind)
    env = Recorder(Tape(), envs=[1], step_trigger=lambda n: n == 6, video_length=1).wrap(base)
    env.reset()
    for _ in range(12):
        env.step(np.array([0, 1]))
    env.close()
    assert [member.rendered for member in base.envs] == [0, 1]


@pytest.mark.parametrize("autoreset", [False, True])
def test_a_single_env_and_its_copy_and_its_collection(tmp_path, autoreset):
    needs("gymnasium", "1.1")
    base = gymnasium.wrappers.Autoreset(GymClock(2)) if autoreset else GymClock(2)
    recorder = Recorder(tmp_path, per_episode=True, format="png")
    env = recorder.wrap(base)
    twin = copy.deepcopy(env)
    for each in (env, twin):
        each.reset(), each.step(0), each.step(0)
        each.step(0) if autoreset else each.reset()
        each.step(0)
    del env, twin, each
    gc.collect()
    shown = sorted(moments(clip.frames().permute(0, 2, 3, 1)) for clip in read_clips(tmp_path))
    assert shown == [[(0, 0), (0, 1), (0, 2)]] * 2 + [[(1, 0), (1, 1)]] * 2


def test_a_wrapped_env_with_no_render_mode_is_told_at_reset():
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        Recorder(Tape(), step_trigger=False).wrap(gymnasium.make("CartPole-v1")).reset()


def test_wrap_appends_the_recorder_to_a_torchrl_env():
    env = Recorder(tape := Tape()).wrap(single())
    env.rollout(1), env.close()
    assert moments(tape.videos[0]) == [(0, 0), (0, 1)]


@pytest.mark.parametrize("name", ["gymnasium_ppo", "sb3_learn"])
def test_a_training_example_records_episodes(name, tmp_path, monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "512"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    first, second, *_ = read_clips(tmp_path)
    assert (first.episode, second.episode, second.step > 0) == (0, 1, True)
    assert len(first.frames()) == first.episode_return + 1


def test_steps_come_from_a_function_or_count_frames():
    counter = iter([100, 250])
    for step, expected in [("frames", [0, 12]), (lambda: next(counter), [100, 250])]:
        env, recorder, _ = attach(Clock([99] * 4), envs=1, step=step, step_trigger=3)
        run(env, 5)
        assert [clip.step for clip in recorder.dump()] == expected


def test_an_evaluators_episodes_take_its_step(tmp_path):
    env, _, tape = attach(single(), tmp_path, per_episode=True, step="dump")
    policy = TensorDictModule(lambda index: index.float(), ["index"], ["action"])
    evaluator = needs("torchrl", "0.12").collectors.Evaluator(
        env, policy, max_steps=3, num_trajectories=2
    )
    for step in (100, 200):
        evaluator.evaluate(step=step)
    evaluator.shutdown()
    assert [step for _, step, _ in tape.calls] == [100, 100, 200, 200]
    assert [clip.step for clip in read_clips(tmp_path)] == [100, 100, 200, 200]


def test_clips_wait_for_a_dump_past_close_and_are_delivered_if_none_comes(tmp_path):
    env, recorder, tape = attach(single(2), tmp_path, per_episode=True, step="dump")
    list(Collector(env, None, frames_per_batch=4, total_frames=4))
    assert (len(read_clips(tmp_path)), tape.calls) == (2, [])
    assert [(c.tag, c.step) for c in recorder.dump("eval", 7)] == [("video_eval", 7)] * 2
    env.rollout(2), recorder.close()
    assert len(tape.calls) == 2
    del env, recorder
    gc.collect()
    assert tape.calls[2][:2] == ("video/env0", 4)


def test_info_is_read_at_the_last_step_and_stored_as_strict_json(tmp_path):
    def extras(data):
        t = data["pixels"][:, 0, 0, 2:].float()
        return data.set(("agents", "score"), torch.cat([t, t * math.nan], 1)).set("t", t)

    info = {"t": "t", "score": ["agents", "score"], "file": lambda: Path("nan"), "no": "typo"}
    env, recorder, _ = attach(
        Clock([2, 3]).append_transform(extras), tmp_path, per_episode=True, skip=2, info=info
    )
    with pytest.warns(UserWarning, match="had no 'typo'.*'t'"):
        run(env, 3), recorder.close()
    clips = read_clips(tmp_path)
    assert [repr(clip.info) for clip in clips] == [
        repr({"t": t, "score": [t, math.nan], "file": "nan"}) for t in (2.0, 3.0, 1.0)
    ]
    assert len(set(clips)) == 3
    json.loads(clips[0].path.with_suffix(".json").read_text(), parse_constant=pytest.fail)


def test_info_of_a_clip_that_the_next_one_ends_is_its_own():
    env = single().append_transform(lambda d: d.set("t", d["pixels"][0, 0, 2:]))
    env, recorder, _ = attach(env, step_trigger=3, info={"t": "t"})
    run(env, 5)
    assert [clip.info["t"] for clip in recorder.dump()] == [3, 5]


@pytest.mark.parametrize(
    "options", [{"step": lambda: 1 / 0}, {"info": {"a": lambda: 1 / 0}}, {"info": {"a": "pixels"}}]
)
def test_a_bad_step_or_info_is_an_error_that_keeps_the_clip(options):
    env, recorder, tape = attach(single(side=16), **options)
    with pytest.raises((ZeroDivisionError, ValueError)):
        run(env, 1), recorder.close()
    recorder.close()
    assert len(tape.videos[0]) == 2


def test_labels_show_the_values_that_add_is_given(written):
    with Recorder(Tape(), overlays=Label(("arm", "speed"), "return"), envs=[1]) as recorder:
        frames = np.ones((2, 32, 32, 3), np.uint8)
        recorder.add(frames)
        recorder.add(frames, reward=[1, 2], values={"arm": {"speed": np.array([5, 6])}})
    assert written == [["speed - R 0"], ["speed 6 R 2"]]


def test_render_may_be_a_function_of_the_base_env():
    env, _, tape = attach(Clock([9, 9]), render=lambda base: {"a": base.draw() + 10}, envs=[1])
    run(env, 1), env.close()
    assert story(tape.videos[0]) == [[(11, 10, 10)], [(11, 10, 11)]]


@pytest.mark.parametrize("parallel", [False, slow(True)])
def test_dm_control_renders(parallel):
    pytest.importorskip("dm_control")
    make = functools.partial(DMControlEnv, "cartpole", "swingup")
    base = ParallelEnv(2, make, mp_start_method="spawn") if parallel else make()
    env, _, tape = attach(base, render=True, envs=1)
    env.rollout(1), env.close()
    assert (tape.videos[0].shape, tape.videos[0].float().std() > 10) == ((2, 240, 320, 3), True)


@pytest.mark.parametrize("way", ["transform", "wrap"])
def test_minigrids_world_beside_the_agents_view(way):
    wrappers = pytest.importorskip("minigrid.wrappers")
    raw = gymnasium.make("MiniGrid-Empty-5x5-v0", render_mode="rgb_array")
    raw = gymnasium.wrappers.FilterObservation(wrappers.RGBImgPartialObsWrapper(raw), ["image"])
    cameras = {"view": "image", "world": Camera("render")}
    recorder = Recorder(tape := Tape(), render=way == "transform", in_keys=cameras)
    if way == "wrap":
        env = recorder.wrap(raw)
        env.reset()
        view = env.step(1)[0]["image"]
    else:
        view = recorder.wrap(GymWrapper(raw)).rollout(1)["next", "image"][0]
    recorder.close()
    assert np.array_equal(tape.videos[0][1, :56, :56], view)
    assert np.array_equal(tape.videos[0][1, :, 56:], raw.render())


@pytest.mark.parametrize("per_episode", [False, True])
def test_entries_and_a_render_show_the_same_moments(per_episode):
    options = {"in_keys": ["pixels", "world"], "render": True, "per_episode": per_episode}
    env, _, tape = attach(Clock([2, 3]), layout="vertical", **options)
    run(env, 7), env.close()
    assert all(torch.equal(*video.chunk(2, 2)) for video in tape.videos)
    assert sum(map(len, tape.videos)) == (21 if per_episode else 8)


def test_a_started_grid_with_a_length_runs_across_episode_ends():
    env, recorder, tape = attach(Clock([2, 9]), episode_trigger=False)
    data = run(env, 1)
    recorder.start(length=4)
    run(env, 9, data)
    assert [(clip.num_frames, clip.complete) for clip in recorder.dump()] == [(4, True)]
    assert moments(tape.videos[0], 1) == [(0, t) for t in (2, 3, 4, 5)]


@pytest.mark.parametrize("kind", ["SAME_STEP", "as a list", "sb3"])
def test_unusual_infos_disturb_nothing(kind, monkeypatch):
    needs("gymnasium", "1.1")

    def step(self, action, step=Reporting.step):
        *result, info = step(self, action)
        odd = {"odd": {"a": 1} if self.index else "text"} if kind == "sb3" else {}
        return *result, info | ({} if kind == "as a list" else {"agents": {0: 1.0}}) | odd

    monkeypatch.setattr(Reporting, "step", step)
    base = reporting("SAME_STEP" if kind == "as a list" else kind)
    base = gymnasium.wrappers.vector.DictInfoToList(base) if kind == "as a list" else base
    recorder = Recorder(tape := Tape(), per_episode=True, in_keys="pixels", info={"how": "how"})
    env = recorder.wrap(base)
    env.reset(), env.step(np.array([0, 1])), env.step(np.array([0, 1]))
    assert recorder.dump()[0].info == {"how": "fell"}
    assert moments(tape.videos[0]) == [(0, 0), (0, 1), (0, 2)]


def test_values_may_be_a_tensordict_and_text_may_be_for_the_whole_batch():
    with Recorder(Tape(), envs=[1], info={"a": "a", "names": "names"}) as recorder:
        values = TensorDict(a=torch.tensor([4, 5]), batch_size=[2])
        recorder.add(batch(0), values=values)
        recorder.add(batch(1), reward=[1, 1], values=values, policy_values=values)
        recorder.add(batch(2), reward=[1, 1], values={"names": ["x"]}, policy_values=values)
    assert recorder.dump()[0].info == {"a": 5, "names": ["x"]}


def test_one_reward_for_a_batch_and_a_misspelt_entry_are_pointed_out():
    with pytest.raises(ValueError, match=r"\[2, 8, 8, 3\].*one env"):
        Recorder(Tape()).add(batch(0), reward=1.0)
    with pytest.warns(UserWarning, match=r"no 'pixles', only \['pixels'\]"):
        Recorder(Tape(), in_keys="pixles").wrap(GymClock(2)).reset()


def test_a_wrapped_env_can_be_made_again_from_its_spec():
    env = Recorder(Tape()).wrap(gymnasium.make("CartPole-v1"))
    assert gymnasium.make(env.spec).spec.id == "CartPole-v1"
