"""A grid with no trigger, on every kind of env and driver."""

import copy
import pickle
import random
import threading
import time

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torchrl.envs import (
    FrameSkipTransform,
    GymEnv,
    NoopResetEnv,
    ParallelEnv,
    SerialEnv,
    StepCounter,
    ToTensorImage,
    TransformedEnv,
    check_env_specs,
)
from torchrl.record import PixelRenderTransform

import torchrec_video
from tests.kit import (
    LOSSLESS,
    Clock,
    Collector,
    ReusingClock,
    Tape,
    attach,
    batched,
    decode,
    moments,
    needs,
    run,
    serial,
    single,
    story,
    vector,
)
from torchrec_video import Camera, Encoding, Grid, Label, Recorder, read_clips


def test_close_without_dump_gives_one_clip_of_six_frames(tmp_path, device):
    env = single(device=device).append_transform(Recorder(tmp_path, encoding=LOSSLESS))
    env.rollout(5)
    env.close()
    (clip,) = read_clips(tmp_path)
    assert (clip.num_frames, clip.step, clip.complete) == (6, 0, True)
    assert moments(decode(clip.path)) == [(0, t) for t in range(6)]


def test_resets_alone_write_nothing_and_repeated_ones_add_one_frame(tmp_path):
    env, recorder, tape = attach(single(), tmp_path / "out")
    env.reset()
    env.reset()
    assert recorder.dump() == []
    assert not (tmp_path / "out").exists()
    env.rollout(1)
    env.close()
    assert moments(tape.videos[0]) == [(0, 0), (0, 1)]


def test_an_unbatched_env_shows_every_reset_and_terminal_frame():
    env, _, tape = attach(single(2))
    run(env, 4)
    env.close()
    assert moments(tape.videos[0]) == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]


MAKERS = {
    "native": Clock,
    "reused buffer": ReusingClock,
    "serial": serial,
    "serial without buffers": lambda n: batched(lambda *a: SerialEnv(*a, use_buffers=False), n),
    "parallel": lambda n: batched(lambda *a: ParallelEnv(*a, mp_start_method="fork"), n),
    "not batch-locked": lambda n: Clock(n, locked=False),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_masked_reset_adds_no_frame_and_disturbs_no_tile(kind):
    env, _, tape = attach(MAKERS[kind]([2, 9]))
    run(env, 4)
    env.close()
    assert moments(tape.videos[0], 0) == [(0, 0), (0, 1), (0, 2), (1, 1), (1, 2)]
    assert moments(tape.videos[0], 1) == [(0, t) for t in range(5)]


@pytest.mark.parametrize("kind", MAKERS)
def test_a_finished_env_keeps_its_last_picture(kind):
    env, _, tape = attach(MAKERS[kind]([2, 4]))
    env.rollout(9, break_when_any_done=False, break_when_all_done=True)
    env.close()
    assert moments(tape.videos[0], 0) == [(0, 0), (0, 1), (0, 2), (0, 2), (0, 2)]
    assert moments(tape.videos[0], 1) == [(0, t) for t in range(5)]


@pytest.mark.parametrize("locked", [True, False])
def test_a_partial_step_may_skip_any_env(locked, device):
    env, _, tape = attach(Clock([9, 9, 9], locked=locked, device=device), envs=[2, 0])
    data = env.rand_action(env.reset())
    for mask in ([0, 1, 1], [1, 0, 0], [1, 1, 0]):
        env.step(data.clone().set("_step", torch.tensor(mask, device=device).bool()))
    env.close()
    assert [[t for _, _, t in frame] for frame in story(tape.videos[0])] == [
        [0, 0],
        [1, 0],
        [1, 1],
        [1, 2],
    ]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda n: vector(n, "DISABLED"), [(0, 0), (0, 1), (0, 2), (0, 3), (1, 1), (1, 2)]),
        (lambda n: vector(n, "SAME_STEP"), [(0, 0), (0, 1), (0, 2), (0, 2), (1, 1), (1, 2)]),
        (lambda n: vector(n, "NEXT_STEP"), [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1)]),
        (lambda n: ReusingClock(n, native=True), [(0, 0), (0, 1), (0, 2), (0, 2), (1, 1), (1, 2)]),
    ],
    ids=["disabled", "same-step", "next-step", "native"],
)
def test_a_withheld_terminal_picture_is_no_black_flash(make, expected):
    env, _, tape = attach(make([3, 20]))
    env.rollout(5, break_when_any_done=False)
    env.close()
    assert moments(tape.videos[0], 0) == expected
    assert moments(tape.videos[0], 1) == [(0, t) for t in range(6)]


def test_an_auto_reset_env_keeps_its_last_picture():
    class SelfResetting(Clock):
        def _step(self, tensordict):
            data = super()._step(tensordict)
            if data["done"]:
                self.restart(0)
                data["pixels"] = self.draw()[0].clone()
            return data

    env, _, tape = attach(SelfResetting([2], (), auto_reset=True))
    run(env, 3)
    env.close()
    assert moments(tape.videos[0]) == [(0, 0), (0, 1), (0, 1), (1, 0), (1, 1)]


def test_several_batch_dimensions_flatten_in_row_major_order(device):
    env, _, tape = attach(Clock([9] * 6, (2, 3), device=device))
    run(env, 1)
    env.close()
    assert story(tape.videos[0])[1] == [(index, 0, 1) for index in range(6)]


def test_three_evaluations_through_a_collector_give_three_clips():
    env, recorder, tape = attach(single())
    collector = Collector(env, None, frames_per_batch=4, total_frames=12, max_frames_per_traj=4)
    clips = [clip for index, _ in enumerate(collector) for clip in recorder.dump(step=index)]
    collector.shutdown()
    assert [clip.num_frames for clip in clips] == [5, 5, 5]
    assert [moments(video) for video in tape.videos] == [
        [(e, t) for t in range(5)] for e in range(3)
    ]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_an_evaluator_dumps_at_its_own_step(asynchronous):
    env, _, tape = attach(single())
    policy = TensorDictModule(lambda index: index.float(), ["index"], ["action"])
    evaluator = needs("torchrl", "0.12").collectors.Evaluator(
        env, policy, max_steps=3, num_trajectories=1
    )
    for step in (100, 200):
        if asynchronous:
            evaluator.trigger_eval(step=step)
            assert evaluator.wait(timeout=10)
        else:
            evaluator.evaluate(step=step)
    evaluator.shutdown()
    assert [step for _, step, _ in tape.calls] == [100, 200]
    assert [[t for _, t in moments(video)] for video in tape.videos] == [[0, 1, 2, 3]] * 2


def test_buffers_made_under_inference_mode_serve_outside_it(device):
    env, recorder, tape = attach(
        Clock([2, 3], device=device, side=32), overlays=Label(), step_trigger=1
    )
    with torch.inference_mode():
        run(env, 3)
        recorder.dump()
    run(env, 3)
    assert len(recorder.dump()) == 3
    assert len(tape.videos) == 6


def test_nothing_changes_in_the_data_the_specs_or_the_random_state():
    def outcome(env):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        data = env.rollout(5, break_when_any_done=False)
        return data, env.output_spec, (torch.rand(1), np.random.rand(), random.random())

    threads = torch.get_num_threads()
    env, _, _ = attach(Clock([2, 3], side=32), overlays=Label())
    (data, spec, draws), (plain, plain_spec, plain_draws) = (
        outcome(env),
        outcome(Clock([2, 3], side=32)),
    )
    assert torch.get_num_threads() == threads
    assert set(data.keys(True)) == set(plain.keys(True))
    assert (data == plain).all()
    assert (spec, draws) == (plain_spec, plain_draws)
    check_env_specs(env)
    env.close()


def test_float_pixels_after_to_tensor_image_give_the_same_picture(device):
    env, _, before = attach(Clock([9, 9], device=device))
    env, _, after = attach(env.append_transform(ToTensorImage()))
    run(env, 3)
    env.close()
    assert torch.equal(before.videos[0], after.videos[0])


@pytest.mark.parametrize(
    ("later", "frames"),
    [(lambda: FrameSkipTransform(2), 5), (lambda: NoopResetEnv(3, random=False), 6)],
)
def test_steps_that_a_later_transform_takes_are_recorded(later, frames):
    env, _, tape = attach(single())
    env.append_transform(later()).rollout(2)
    env.close()
    assert moments(tape.videos[0]) == [(0, t) for t in range(frames)]


def test_pixel_render_transform_on_a_started_serial_env():
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1", render_mode="rgb_array"))
    env.start()
    env, recorder, tape = attach(env.append_transform(PixelRenderTransform()))
    env.rollout(2)
    assert recorder.dump()[0].fps == 50
    assert tape.videos[0].shape == (3, 400, 1200, 3)
    assert tape.videos[0].float().mean() > 200


def test_a_gym_observation_under_pixels_is_refused():
    needs("torchrl", "0.15")
    env, _, _ = attach(GymEnv("CartPole-v1", num_envs=2, from_pixels=True))
    with pytest.raises(ValueError, match=r"'pixels' is no image.*\[4\].*render=True"):
        env.reset()
    env.close()


def test_a_slow_destination_gets_all_frames_in_order(monkeypatch):
    class Slow(Tape):
        def log_video(self, **arguments):
            time.sleep(0.01)
            super().log_video(**arguments)

    monkeypatch.setattr("torchrec_video.deliver.preparer.BACKLOG_BYTES", 1)
    slow = Slow()
    env = ReusingClock([200], ()).append_transform(Recorder(slow, video_length=5))
    run(env, 99)
    env.close()
    assert moments(torch.cat(slow.videos)) == [(0, t) for t in range(100)]


def test_dump_names_the_clip_and_recording_goes_on(tmp_path):
    env, recorder, tape = attach(single(), tmp_path, tag="eval/run", skip=2)
    data = run(env, 3)
    (first,) = recorder.dump(step=5)
    data = run(env, 3, data)
    (second,) = recorder.dump("best", step=5)
    env.close()
    run(env, 1, data)
    (third,) = recorder.dump()
    assert tape.calls == [("eval/run", 5, 15), ("eval/run_best", 5, 15), ("eval/run", 6, 15)]
    assert [moments(video) for video in tape.videos] == [
        [(0, 0), (0, 2)],
        [(0, 4), (0, 6)],
        [(0, 7)],
    ]
    assert read_clips(tmp_path) == [first, second, third]
    assert second.path == tmp_path / "eval" / "run_000001_best.mp4"


def test_dump_twice_at_one_step_gives_two_files(tmp_path):
    env, recorder, _ = attach(single(), tmp_path)
    for _ in range(2):
        env.rollout(2)
        recorder.dump(step=5)
    assert len(list(tmp_path.glob("*.mp4"))) == 2


def test_dump_from_another_thread_loses_no_frame():
    env, recorder, tape = attach(single(1000))
    stepping = threading.Thread(target=run, args=(env, 200))
    stepping.start()
    clips = []
    while stepping.is_alive():
        clips += recorder.dump()
        time.sleep(0.002)
    clips += recorder.dump()
    assert moments(torch.cat(tape.videos)) == [(0, t) for t in range(201)]
    assert len(clips) == len(tape.videos)


def test_enabled_pauses_every_clone():
    env, recorder, tape = attach(single())
    env = TransformedEnv(env, StepCounter(), auto_unwrap=True)
    with recorder:
        data = run(env, 1)
        recorder.enabled = False
        data = run(env, 2, data)
        recorder.enabled = True
        run(env, 1, data)
    assert moments(tape.videos[0]) == [(0, 0), (0, 1), (0, 4)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_made_mid_recording_has_the_settings_and_no_open_clip(tmp_path, duplicate):
    options = {"episode_trigger": lambda n: n == 0, "keep": lambda clip: True}
    env = single().append_transform(Recorder(tmp_path, encoding=LOSSLESS, **options))
    run(env, 2)
    twin = duplicate(env)
    assert twin.transform.dump() == []
    run(twin, 1)
    twin.close()
    env.close()
    assert sorted(moments(decode(clip.path)) for clip in read_clips(tmp_path)) == [
        [(0, 0), (0, 1), (0, 2)],
        [(1, 0), (1, 1)],
    ]


def test_clones_in_two_envs_at_once_are_refused():
    first, recorder, _ = attach(single())
    second = single().append_transform(recorder.clone())
    data = first.rand_action(first.reset())
    second.reset()
    with pytest.raises(RuntimeError, match="Recorder of its own"):
        first.step(data)


def test_a_size_that_changes_mid_clip_is_an_error_that_loses_nothing():
    base = single()
    env, recorder, tape = attach(base)
    data = run(env, 2)
    base.side, base.buffer = 6, base.buffer[:, :6, :6].clone()
    with pytest.raises(ValueError, match=r"'pixels' changed.*8x8.*6x6.*dump\(\)"):
        run(env, 1, data)
    recorder.dump()
    run(env, 1)
    env.close()
    assert [video.shape for video in tape.videos] == [(3, 8, 8, 3), (2, 6, 6, 3)]


def test_a_black_renderer_gives_the_clip_and_one_warning():
    env = single().append_transform(lambda data: data.set("dark", data["pixels"] * 0))
    env, recorder, tape = attach(env, in_keys=["pixels", "dark"], video_length=2)
    with pytest.warns(UserWarning, match="'dark' is black") as caught:
        run(env, 5), recorder.close()
    assert (len(caught), len(tape.videos)) == (1, 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recorder(3), "to must be a folder"),
        (lambda: Recorder([]), "to is empty"),
        (lambda: Recorder("out/run.mp4"), "to='out', tag='run'"),
        (lambda: Recorder("s3://bucket"), "local folder"),
        (lambda: Recorder(tag=""), "tag must be"),
        (lambda: Recorder(in_keys=[]), "in_keys is empty"),
        (lambda: Recorder(in_keys=3), "string or a tuple"),
        (lambda: Recorder(envs=0), "envs must be at least 1"),
        (lambda: Recorder(envs=[0.5]), "whole number"),
        (lambda: Recorder(layout="square"), "'horizontal'"),
        (lambda: Recorder(max_size=10**6), "at most 16384"),
        (lambda: Recorder(overlays=[Label]), r"Label\(\)"),
        (lambda: Recorder(episode_trigger=True), "a period"),
        (lambda: Recorder(step_trigger=0), "a period"),
        (lambda: Recorder(video_length=0), "video_length must be at least 1"),
        (lambda: Recorder(keep=True), "keep must be a function"),
        (lambda: Recorder(skip=1.5), "skip must be a whole"),
        (lambda: Recorder(fps=0), "fps must be finite and above 0"),
        (lambda: Recorder(format="avi"), "'webm'"),
        (lambda: Recorder(encoding={"crf": 3}), r"Encoding\(crf"),
        (lambda: Recorder(encoding=Encoding(codec="nope")), "ffmpeg -encoders"),
        (lambda: Recorder(encoding=Encoding(preset="nope")), "preset='nope'"),
        (lambda: Recorder(envs=range(65), per_episode=True), "envs=64"),
        (lambda: Encoding(lossless=True, crf=10), "Leave them out"),
        (lambda: Grid(columns=2, aspect_ratio=1), "only one"),
        (lambda: Camera("a", kind="thermal"), "'depth'"),
        (lambda: Camera("a", range=(1, 0)), "low < high"),
        (lambda: Camera("a", crop=(1, 2, 3)), r"\(height, width\)"),
    ],
)
def test_a_bad_option_is_refused_with_the_fix(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"envs": [0, 3]}, "index 3.*0 to 2"),
        ({"envs": [2, -1]}, "twice"),
        ({"in_keys": "image"}, r"no entry 'image'.*\['pixels'\]"),
        ({"in_keys": ("pixels", "index")}, "put several in a list"),
        ({"in_keys": "index"}, "no image"),
        ({"in_keys": Camera("pixels", crop=9)}, "larger than 'pixels'"),
        ({"in_keys": Camera("pixels", size=16384), "max_size": 16384}, "Lower max_size"),
        ({"max_size": 1}, "raise max_size"),
    ],
)
def test_input_that_cannot_work_is_refused_at_the_first_reset_even_when_idle(options, message):
    env, _, _ = attach(Clock([9] * 3), episode_trigger=False, **options)
    with pytest.raises((KeyError, ValueError), match=message):
        env.reset()


def test_only_the_designed_names_are_public():
    needs("torchrl", "0.15")
    from torchrl.record import VideoRecorder

    own = {name for name in dir(Recorder) if name[0] != "_" and not hasattr(VideoRecorder, name)}
    assert own == {"enabled", "stats", "start", "flush", "add", "add_rollout", "wrap", "note"}
    assert len(torchrec_video.__all__) == 27
