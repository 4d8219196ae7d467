"""The drop-in, side by side with TorchRL's own recorder."""

import gc
import inspect
import pickle

import pytest
import torch
from torchrl.envs import SerialEnv, ToTensorImage
from torchrl.record import CSVLogger
from torchrl.record import VideoRecorder as Original

from tests.kit import (
    Clock,
    Collector,
    decode,
    needs,
    run,
    scene,
    seconds,
    serial,
    single,
    story,
    transitions,
)
from torchrec_video import Recorder, VideoRecorder


class Log:
    def __init__(self):
        self.calls = []

    def log_video(self, name, video, step, **options):
        self.calls.append((name, step, options, video.tolist()))


def side_by_side(script, **options):
    logs = Log(), Log()
    for kind, log in zip((Original, VideoRecorder), logs, strict=True):
        script(kind(log, "eval/video", **options))
    assert logs[0].calls
    assert logs[1].calls == logs[0].calls


def dump_video(module):
    if isinstance(module, Original):
        module.dump()


def test_the_signature_is_the_originals():
    needs("torchrl", "0.15")
    ours, theirs = (
        inspect.signature(kind).parameters.values() for kind in (VideoRecorder, Original)
    )
    assert [(p.name, p.default, p.kind) for p in ours] == [
        (p.name, p.default, p.kind) for p in theirs
    ]


@pytest.mark.parametrize(
    "make", [lambda: single(4), lambda: Clock([4] * 3), lambda: Clock([4] * 4, (2, 2))]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"skip": 1, "fps": 12, "caption": "x"},
        {"skip": 3},
        {"max_frames": 4},
        {"make_grid": False, "max_frames": 10},
        {"dump_on_done": True},
    ],
)
def test_the_same_frames_names_and_steps_reach_the_logger(make, options):
    needs("torchrl", "0.15")

    def script(recorder):
        env = make().append_transform(recorder)
        for steps in (9, 2, 0):
            run(env, steps)
            env.apply(dump_video)
        recorder.dump()
        env.rollout(3), recorder.dump("best", step=500)
        env.rollout(3), env.transform.dump()

    side_by_side(script, **options)


def test_a_dump_after_a_collector_has_closed_the_env():
    needs("torchrl", "0.15")

    def script(recorder):
        env = single().append_transform(recorder)
        for index, _ in enumerate(Collector(env, None, frames_per_batch=4, total_frames=8)):
            recorder.dump(step=100 * index)

    side_by_side(script)


@pytest.mark.parametrize("options", [{}, {"skip": 2}, {"make_grid": True}])
def test_stored_data(options):
    needs("torchrl", "0.15")

    def script(recorder):
        for _ in range(3):
            recorder(Clock([9, 9]).rollout(3))
        recorder.dump()

    side_by_side(script, **options)


def test_attributes_that_scripts_change():
    def script(recorder):
        env = single().append_transform(recorder)
        assert (recorder.skip, recorder.make_grid, recorder.tag) == (2, True, "eval/video")
        recorder.skip, recorder.iter = 1, 40
        env.rollout(2)
        assert (len(recorder.obs), recorder.count) == (3, 3)
        recorder.obs.clear()
        recorder.tag = "other"
        recorder._apply_transform(torch.full((8, 8, 3), 7, dtype=torch.uint8))
        env.rollout(1), recorder.dump()

    side_by_side(script)


@pytest.mark.parametrize(("side", "top", "left"), [(45, 2, 10), (43, 2, 10), (40, 4, 12)])
def test_center_crop_rounds_as_torchvision_does(side, top, left):
    recorder = VideoRecorder(None, None, center_crop=side)
    recorder(transitions(scene(1)))
    assert torch.equal(recorder.obs[0].permute(1, 2, 0), scene(1)[0, top:, left:][:side, :side])


def test_the_originals_wrong_pictures_are_not_kept():
    env = serial([2, 9]).append_transform(ToTensorImage())  # it shows floats as black
    recorder = VideoRecorder(log := Log(), "video")
    run(env.append_transform(recorder), 3), recorder.dump()
    shown = story(torch.tensor(log.calls[0][3])[0].permute(0, 2, 3, 1))
    # At the other env's reset, it shows this one's first picture again.
    assert [frame[1] for frame in shown] == [(1, 0, t) for t in (0, 1, 2, 2, 3)]


@pytest.mark.parametrize(("options", "fps"), [({}, 12), ({"fps": 6}, 6)])
def test_a_csv_logger_gets_the_same_file_at_the_same_rate(tmp_path, options, fps):
    needs("torchrl", "0.15")
    for kind in (Original, VideoRecorder):
        recorder = kind(CSVLogger(kind.__module__, tmp_path, "mp4", 12), "video", **options)
        env = single(side=32).append_transform(recorder)
        assert env.rollout(5) is not None and len(recorder.obs) == 3  # noqa: PT018
        env.rollout(5)
        recorder.dump()
    files = list(tmp_path.rglob("*.mp4"))
    assert [(f.name, len(decode(f)), seconds(f)) for f in files] == [
        ("video_0.mp4", 6, 6 / fps)
    ] * 2


@pytest.mark.parametrize("format", [None, "pt", "mp4"])
def test_to_animation_shows_the_frames_since_the_last_dump(tmp_path, format):
    needs("torchrl", "0.15")
    pytest.importorskip("matplotlib").use("Agg")
    recorder = VideoRecorder(format and CSVLogger("run", tmp_path, format), "video")
    with pytest.raises(RuntimeError, match="at least one"):
        recorder.to_animation()
    recorder(transitions(scene(5)))
    assert len(list(recorder.to_animation(title="a").new_frame_seq())) == 5
    assert len(list(recorder.to_animation(clear=True).new_frame_seq())) == 5
    recorder.dump()
    assert list(tmp_path.rglob("video_*")) == []


def test_frames_that_no_dump_took_are_logged_at_the_end_but_a_lone_reset_is_not():
    for steps, expected in [(2, 1), (0, 0)]:
        env = single().append_transform(VideoRecorder(log := Log(), "video", skip=1))
        run(env, steps)
        del env
        gc.collect()
        assert len(log.calls) == expected


def test_both_are_instances_of_the_original_without_its_warning_in_workers(monkeypatch):
    needs("torchrl", "0.15")
    monkeypatch.setattr("torchrl.record.recorder.torchrl_logger.warning", pytest.fail)
    for recorder in (Recorder(Log(), skip=2), VideoRecorder(Log(), "video", skip=2)):
        assert (isinstance(recorder, Original), pickle.loads(pickle.dumps(recorder)).skip) == (
            True,
            2,
        )
        SerialEnv(2, lambda r=recorder: single().append_transform(r.clone()))
    with pytest.raises(NotImplementedError, match="Clip"):
        Recorder(Log()).to_animation()
