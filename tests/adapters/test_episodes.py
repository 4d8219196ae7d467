import sys

import gymnasium
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchrl.envs import GymEnv, ParallelEnv, SerialEnv, StepCounter, TransformedEnv, VmasEnv

from tests.kit import (
    Clock,
    Collector,
    attach,
    batched,
    gym_vector,
    moments,
    needs,
    run,
    serial,
    single,
    story,
    vector,
)
from torchrec_video import Camera, Label, Outcome, Plot, Recorder, capped_cubic, read_clips


def test_two_envs_that_end_at_three_and_five_give_four_and_six_frames(device):
    env, recorder, _ = attach(Clock([3, 5], device=device), per_episode=True)
    env.rollout(9, break_when_any_done=False, break_when_all_done=True)
    summary = [(c.env, c.num_frames, c.episode_return, c.terminated) for c in recorder.dump()]
    assert summary == [(0, 4, 3.0, True), (1, 6, 10.0, True)]


def test_the_second_episode_runs_from_its_own_reset_frame_to_its_terminal_one():
    env, recorder, tape = attach(serial([2, 7]), episode_trigger=lambda episode: episode == 1)
    run(env, 6)
    (clip,) = recorder.dump()
    assert (clip.episode, clip.step) == (1, 2)
    assert story(tape.videos[0]) == [[(0, 1, t), (1, 0, 2 + t)] for t in range(3)]


@pytest.mark.parametrize("render", [False, True])
@pytest.mark.parametrize("skip", [1, 2])
def test_next_step_autoreset_loses_no_terminal_frame_and_counts_no_extra_step(render, skip):
    env, recorder, tape = attach(
        vector([3, 50], "NEXT_STEP"), per_episode=True, render=render, skip=skip
    )
    run(env, 9)
    found = [(c, v) for c, v in zip(recorder.dump(), tape.videos, strict=True) if c.env == 0]
    steps = [0, 1, 2, 3] if skip == 1 else [0, 2, 3]
    assert [moments(video) for _, video in found[:2]] == [[(e, t) for t in steps] for e in (0, 1)]
    assert [(c.episode_length, c.episode_return, c.complete) for c, _ in found] == [
        (3, 3.0, True),
        (3, 3.0, True),
        (1, 1.0, False),
    ]


@pytest.mark.parametrize(
    "make", [lambda n: vector(n, "SAME_STEP"), lambda n: Clock(n, native=True)]
)
def test_rendering_an_env_that_has_reset_itself_shows_no_other_episode(make):
    env, recorder, tape = attach(make([2, 50]), per_episode=True, render=True, envs=1)
    run(env, 4)
    recorder.dump()
    assert list(map(moments, tape.videos)) == [[(e, 0), (e, 1), (e, 1)] for e in (0, 1)]


def test_vector_envs_inside_a_batched_env_do_not_flash_black():
    env, recorder, tape = attach(SerialEnv(2, lambda: vector([2, 50], "SAME_STEP")))
    run(env, 2)
    recorder.dump()
    assert [t for _, t in moments(tape.videos[0])] == [0, 1, 1]


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP"])
@pytest.mark.parametrize(
    "trigger", [{"episode_trigger": lambda n: n % 2 == 1}, {"step_trigger": lambda n: n % 7 == 2}]
)
def test_the_same_episodes_and_steps_open_clips_as_in_gymnasium(
    tmp_path, monkeypatch, mode, trigger
):
    needs("gymnasium", "1.1")
    opened = []

    class Theirs(gymnasium.wrappers.vector.RecordVideo):
        def start_recording(self, video_name):
            opened.append((int(video_name.split("-")[-1]), tuple(self.env.render()[0][0, 0, 1:])))

    monkeypatch.setitem(sys.modules, "moviepy", gymnasium)  # it writes no file here
    lengths = [[2, 4, 3, 5], [100]]
    theirs = Theirs(gym_vector(lengths, mode), str(tmp_path), **trigger)
    theirs.reset(seed=0)
    for _ in range(22):
        theirs.step(theirs.action_space.sample())
    env, recorder, tape = attach(vector(lengths, mode), render=True, **trigger)
    run(env, 22)
    numbers = [c.episode if "episode_trigger" in trigger else c.step for c in recorder.dump()]
    assert len(opened) >= 2
    assert numbers == [number for number, _ in opened]
    assert [moments(video)[0] for video in tape.videos] == [first for _, first in opened]


def test_capped_cubic_is_gymnasiums_schedule():
    expected = [n**3 for n in range(10)] + [1000, 2000, 3000]
    assert list(filter(capped_cubic, range(3500))) == expected


@pytest.mark.parametrize("skip", [1, 2])
@pytest.mark.parametrize(
    "where", ["before", "after", "outer env", "collector", "last step", "early reset"]
)
def test_a_time_limit_counts_wherever_it_sits(where, skip):
    base = single().append_transform(StepCounter(3)) if where == "before" else single()
    env, recorder, tape = attach(base, per_episode=True, skip=skip)
    if where == "collector":
        list(Collector(env, None, frames_per_batch=3, total_frames=3, max_frames_per_traj=3))
    elif where == "early reset":
        run(env, 3), env.reset()
    elif where == "outer env":
        TransformedEnv(env, StepCounter(3), auto_unwrap=False).rollout(9)
    else:
        env = env if where == "before" else env.append_transform(StepCounter(3))
        env.rollout(3, break_when_any_done=where != "last step")
    (clip,) = recorder.dump()
    assert (clip.truncated, clip.terminated, clip.complete, clip.episode_length) == (
        True,
        False,
        True,
        3,
    )
    assert moments(tape.videos[0])[-1] == (0, 3)


def test_gymnasiums_time_limit_is_truncation():
    base = GymEnv("CartPole-v1", render_mode="rgb_array", max_episode_steps=3)
    env, recorder, _ = attach(base, render=True, per_episode=True)
    env.rollout(9)
    (clip,) = recorder.dump()
    assert (clip.truncated, clip.terminated, clip.num_frames, clip.fps) == (True, False, 4, 50)
    assert (clip.height, clip.width) == (400, 600)


def test_vmas_renders_the_chosen_envs_and_sums_the_agents_rewards(display):
    pytest.importorskip("vmas")
    base = VmasEnv("balance", num_envs=3, max_steps=3, seed=0)
    env, recorder, tape = attach(base, render=True, per_episode=True, envs=[2, 0], max_size=128)
    data = env.rollout(3)
    clips = recorder.dump()
    base.viewer.close()
    returns = data["next", "agents", "reward"].sum((1, 2, 3))
    assert [clip.episode_return for clip in clips] == pytest.approx(
        returns[[2, 0]].tolist(), abs=1e-4
    )
    assert [(clip.env, clip.num_frames) for clip in clips] == [(2, 4), (0, 4)]
    assert not torch.equal(*tape.videos)


def test_start_opens_a_clip_whatever_the_triggers_say():
    env, recorder, tape = attach(single(), episode_trigger=False, video_length=2)
    data = run(env, 2)
    recorder.start("now")
    run(env, 5, data)
    assert [(clip.tag, clip.step, clip.complete) for clip in recorder.dump()] == [
        ("video_now", 2, True)
    ]
    assert moments(tape.videos[0]) == [(0, 3), (0, 4)]


def test_a_refused_clip_leaves_no_file_and_reaches_no_logger(tmp_path):
    env, recorder, tape = attach(
        Clock([2, 2]), tmp_path, per_episode=True, keep=lambda c: c.episode_return > 3
    )
    env.rollout(2)
    assert [clip.env for clip in recorder.dump()] == [1]
    assert [name for name, _, _ in tape.calls] == ["video/env1"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".mp4"]


@pytest.mark.parametrize("option", ["keep", "step_trigger"])
def test_a_predicate_that_raises_loses_no_clip(tmp_path, option):
    def predicate(value):
        return value == 0 or 1 / (value != 3 and option != "keep") < 0

    env, recorder, _ = attach(single(), tmp_path, **{option: predicate})
    with pytest.raises(ZeroDivisionError):
        run(env, 4), recorder.dump()
    recorder.close()
    assert [clip.num_frames for clip in read_clips(tmp_path)] == [5 if option == "keep" else 4]


def test_more_than_64_open_clips_are_refused_at_reset():
    env, _, _ = attach(Clock([9] * 33), per_episode=True, per_camera=True, in_keys=["pixels"] * 2)
    with pytest.raises(ValueError, match=r"66 clips.*envs=32"):
        env.reset()


@pytest.mark.parametrize("reset_first", [False, True])
def test_a_resumed_run_keeps_its_schedule(reset_first):
    def make():
        return attach(Clock([2, 3]), per_episode=True, episode_trigger=lambda n: n == 3)

    env, _, _ = make()
    run(env, 6)
    resumed, recorder, _ = make()
    if reset_first:
        resumed.reset()
    resumed.load_state_dict(env.state_dict())
    run(resumed, 6)
    assert [(c.env, c.episode, c.step) for c in recorder.dump()] == [(0, 3, 6), (1, 3, 9)]
    resumed.load_state_dict({})


def test_only_captured_steps_and_chosen_envs_are_rendered():
    base = vector([500] * 3, "SAME_STEP")
    env, recorder, _ = attach(base, render=True, envs=[1], step_trigger=100, video_length=5)
    run(env, 200)
    assert [clip.num_frames for clip in recorder.dump()] == [5, 5]
    assert [member.rendered for member in base.unwrapped.envs] == [0, 10, 0]


@pytest.mark.parametrize("kind", [SerialEnv, ParallelEnv])
def test_a_batched_env_renders_only_the_chosen_workers(kind):
    needs("torchrl", "0.15")
    base = batched(
        kind if kind is SerialEnv else lambda *a: kind(*a, mp_start_method="fork"), [9] * 3
    )
    env, recorder, tape = attach(base, render=True, envs=[2, 0])
    run(env, 2)
    recorder.dump()
    assert list(base.rendered) == [3, 0, 3]
    assert story(tape.videos[0])[-1] == [(2, 0, 2), (0, 0, 2)]
    env.close()


@pytest.mark.parametrize(
    ("shape", "width"),
    [
        (lambda batch: batch, 16),
        (lambda batch: batch.numpy()[:, ::-1], 16),
        (lambda batch: list(batch.numpy()), 16),
        (lambda batch: batch[0], 8),
        (lambda batch: {"a": batch, "b": list(batch), "off": None}, 32),
        (lambda batch: [{"a": image, "b": image} for image in batch], 32),
        (lambda batch: [batch[0], batch[1, :6, :5]], 16),
    ],
)
def test_render_may_return_any_usual_form(shape, width):
    class Shaped(Clock):
        def render(self):
            return shape(super().render())

    env, recorder, tape = attach(Shaped([9, 9]), render=True)
    run(env, 1)
    recorder.dump()
    assert tape.videos[0].shape == (2, 8, width, 3)
    assert story(tape.videos[0])[1][-1] == (int(width > 8), 0, 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: make(),
        lambda make: SerialEnv(2, make),
        lambda make: ParallelEnv(2, make, mp_start_method="fork"),
    ],
)
def test_an_env_with_no_render_mode_is_told_how_to_set_one(wrap):
    env = wrap(lambda: GymEnv("CartPole-v1")).append_transform(
        Recorder(render=True, step_trigger=False)
    )
    with pytest.raises(ValueError, match="render_mode='rgb_array'"):
        env.reset()
    env.close()


def test_millimetres_are_rendered_for_some_envs_at_a_time(device):
    class Depth(Clock):
        def render(self):
            return list((super().render()[..., 2].int() * 1000).to(torch.uint16))

    camera = Camera("depth", kind="depth", range=(0, 3))
    base = Depth([2, 3], device=device)
    env, recorder, tape = attach(base, render=True, per_episode=True, in_keys=camera)
    run(env, 4)
    recorder.close()
    assert torch.equal(tape.videos[0], tape.videos[2])
    assert len(tape.videos[0].unique(dim=0)) == 3


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if not op.is_view:
            self.seen.append((op, result))
        return result


def ops_of_a_step(batch, **options):
    env, recorder, _ = attach(Clock([99] * batch), **options)
    before = env.rand_action(run(env, 3))
    after = env.base_env._step(before)
    recorder.dump()
    with Ops() as ops:
        recorder._step(before, after)
    recorder.close()
    return ops.seen


def test_an_idle_step_runs_no_op():
    assert ops_of_a_step(4, step_trigger=100, video_length=2) == []
    overlays = [Label(), Outcome(), Plot()]
    assert ops_of_a_step(4, episode_trigger=False, per_episode=True, overlays=overlays) == []


def test_of_4096_envs_only_the_four_chosen_are_converted_and_copied():
    assert max(result.numel() for _, result in ops_of_a_step(4096, envs=4)) == 4 * 8 * 8 * 3
