"""Options in the forms that people supply them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.kit import Clock, Tape, run
from torchrec_video import Camera, Encoding, Grid, Label, Plot, Recorder, Window, read_clips

omegaconf = pytest.importorskip("omegaconf")
config = omegaconf.OmegaConf.create


def clips_with(**options):
    env = Clock([3, 4, 5], side=32).append_transform(lambda d: d.set(("obs", "image"), d["pixels"]))
    with Recorder(tape := Tape(), **options) as recorder:
        run(env.append_transform(recorder), 6)
    return recorder.dump(), [video.tolist() for video in tape.videos]


@pytest.mark.parametrize(
    ("given", "clean"),
    [
        (
            {"in_keys": config(["pixels", ["obs", "image"]])},
            {"in_keys": ["pixels", ("obs", "image")]},
        ),
        ({"in_keys": config({"a": ["obs", "image"]})}, {"in_keys": {"a": ("obs", "image")}}),
        ({"in_keys": [["obs", "image"]]}, {"in_keys": ("obs", "image")}),
        ({"envs": config([2, 0])}, {"envs": [2, 0]}),
        ({"envs": np.int64(2), "skip": np.float32(2)}, {"envs": 2, "skip": 2}),
        ({"fps": np.float32(12), "max_size": torch.tensor(40)}, {"fps": 12, "max_size": 40}),
        (
            {"per_episode": np.True_, "episode_trigger": np.int32(2)},
            {"per_episode": True, "episode_trigger": 2},
        ),
        ({"step_trigger": np.False_}, {"step_trigger": False}),
        (
            {"overlays": np.array([Label(["index"]), Plot(config(["reward"]))])},
            {"overlays": [Label("index"), Plot()]},
        ),
    ],
)
def test_any_usual_form_gives_the_clips_of_the_plain_one(given, clean):
    assert clips_with(**given) == clips_with(**clean)


@pytest.mark.parametrize("form", [config, np.array, list, torch.tensor])
def test_pairs(form):
    pair = form([4, 6])
    assert Camera("a", size=pair, crop=pair, range=pair) == Camera(
        "a", size=(4, 6), crop=(4, 6), range=(4, 6)
    )
    assert (Grid(aspect_ratio=pair), Window(pair)) == (Grid(aspect_ratio=4 / 6), Window((4, 6)))


def test_encoding_and_destinations_from_a_config(tmp_path):
    encoding = Encoding(crf=np.int64(30), options=config({"g": 5}), lossless=np.False_)
    assert encoding == Encoding(crf=30, options={"g": 5})
    folders = config([str(tmp_path / "a"), str(tmp_path / "b")])
    Clock([3]).append_transform(recorder := Recorder(folders, encoding=encoding)).rollout(2)
    recorder.close()
    assert len(read_clips(tmp_path)) == 2


def test_the_hydra_example(tmp_path, monkeypatch):
    pytest.importorskip("hydra")
    example = Path(__file__).parents[1] / "examples" / "hydra_config.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example), "steps=2", "recorder.envs=[1]"])
    runpy.run_path(str(example), run_name="__main__")
    assert [(c.num_frames, c.height, c.width) for c in read_clips(tmp_path)] == [(3, 200, 300)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Encoding(lossless="False"), "lossless must be one of False, True"),
        (lambda: Window(realtime="no"), "realtime must be"),
        (lambda: Recorder(per_episode="False"), "per_episode must be"),
        (lambda: setattr(Recorder(Tape()), "enabled", "False"), "True or False"),
        (lambda: Recorder("out.MP4"), "tag='out' and format='mp4'"),
        (lambda: Recorder("out.mov"), "tag='out' and format='mp4'"),
        (lambda: Recorder(Path("out.png")), "format='png'"),
        (lambda: Recorder(Path("s3://bucket/x")), "local folder"),
        (lambda: Recorder("gs://bucket"), "local folder"),
        (lambda: Camera("a", flip="up"), "'vertical'"),
    ],
)
def test_what_only_looks_right_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
