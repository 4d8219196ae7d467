import json
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from tests.kit import (
    HAS_TORCHCODEC,
    Clock,
    Tape,
    decode,
    error,
    run,
    scene,
    seconds,
    transitions,
    warnings_as,
)
from torchrec_video import Encoding, Recorder, read_clips
from torchrec_video.encode import video


def record(folder, frames, **options):
    recorder = Recorder(folder, **options)
    recorder(transitions(frames))
    recorder.close()
    return recorder.dump()[0]


@pytest.mark.parametrize("format", ["mp4", "webm", "gif"])
@pytest.mark.parametrize("count", [1, 20])
def test_frames_at_ten_a_second_last_as_long_as_they_should(tmp_path, format, count, backend):
    clip = record(tmp_path, scene(count), fps=10, format=format, encoding=Encoding(backend=backend))
    assert seconds(clip.path) == pytest.approx(count / 10)
    assert error(decode(clip.path), scene(count)) < 4


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffprobe")
def test_odd_frames_are_padded_into_tagged_h264(tmp_path, backend):
    clip = record(tmp_path, scene(5, 33, 47), encoding=Encoding(backend=backend))
    command = ["ffprobe", "-v", "error", "-show_streams", "-of", "json", clip.path]
    (stream,) = json.loads(subprocess.check_output(command))["streams"]
    expected = {"codec_name": "h264", "pix_fmt": "yuv420p", "height": 34, "width": 48}
    expected |= {"color_space": "smpte170m", "color_range": "tv", "color_primaries": "bt709"}
    assert expected.items() <= stream.items()
    assert error(decode(clip.path)[:, :32, :46], scene(5, 33, 47)[:, :32, :46]) < 5


@pytest.mark.parametrize("format", ["mp4", "webm", "png"])
def test_lossless_round_trips_exactly(tmp_path, format, device, backend):
    exact = Encoding(lossless=True, backend=backend)
    noise = torch.randint(256, (5, 33, 47, 3), dtype=torch.uint8)
    assert torch.equal(
        decode(record(tmp_path, noise.to(device), format=format, encoding=exact).path), noise
    )


def test_a_lower_crf_is_larger_and_closer(tmp_path, backend):
    noise = torch.randint(256, (5, 32, 32, 1), dtype=torch.uint8).expand(-1, -1, -1, 3)
    fine, coarse = (
        record(tmp_path, noise, encoding=Encoding(crf=crf, backend=backend)).path for crf in (0, 40)
    )
    assert fine.stat().st_size > coarse.stat().st_size
    assert error(decode(fine), noise) < error(decode(coarse), noise)


@pytest.mark.parametrize("fps", [1 / np.float32(0.05), 30000 / 1001, 12.5, 0.5, 500])
def test_any_rate_keeps_every_frame(tmp_path, fps, backend):
    path = record(tmp_path, scene(600, 16, 16), fps=fps, encoding=Encoding(backend=backend)).path
    assert len(decode(path)) == 600
    assert seconds(path) == pytest.approx(600 / fps, rel=1e-3)


def test_a_gif_loops_keeps_equal_frames_and_plays_at_thirty(tmp_path):
    frames = scene(1, 240, 320).expand(31, -1, -1, -1)
    path = record(tmp_path, frames, format="gif").path
    assert Image.open(path).info["loop"] == 0
    assert seconds(path) == pytest.approx(31 / 30, abs=0.01)
    assert error(decode(path), frames) < 4


def test_a_rate_that_gif_cannot_play_is_reported_once(tmp_path):
    with warnings_as("always", record=True) as caught:
        record(tmp_path, scene(6), format="gif", fps=120, video_length=2)
    assert ["skip=3" in str(warning.message) for warning in caught] == [True]


def test_a_frame_is_encoded_once_for_two_folders(tmp_path, monkeypatch):
    recorder = Recorder([tmp_path / "a", tmp_path / "b"])
    writes, write = [], video.VideoWriter.write
    monkeypatch.setattr(video.VideoWriter, "write", lambda *a: writes.append(1) or write(*a))
    recorder(transitions(scene(4)))
    recorder.close()
    first, second = (clip.path.read_bytes() for clip in read_clips(tmp_path))
    assert (len(writes), first) == (4, second)


@pytest.mark.parametrize("format", ["mp4", "webm"])
def test_threads_do_not_grow_with_open_clips(tmp_path, format):
    threads = []
    for envs in (2, 32):
        recorder = Recorder(tmp_path, per_episode=True, format=format)
        env = Clock([99] * envs).append_transform(recorder)
        run(env, 3)
        recorder.flush()
        threads.append(psutil.Process().num_threads())
        env.close()
    assert threads[1] <= threads[0] + 2


@pytest.mark.parametrize(
    ("failure", "cure"),
    [
        (RuntimeError("libavutil.so.59: cannot open shared object file"), "apt-get install ffmpeg"),
        (RuntimeError("libnvrtc.so.13: cannot open shared object file"), "torchcodec==0.13.0"),
    ],
)
def test_a_torchcodec_that_cannot_load_is_explained_and_images_still_work(
    tmp_path, monkeypatch, failure, cure
):
    if not HAS_TORCHCODEC:
        pytest.skip("it fails for real")

    class Broken:
        def find_spec(self, name, *rest):
            if name == "torchcodec.encoders":
                raise failure

    monkeypatch.delitem(sys.modules, "torchcodec.encoders", raising=False)
    monkeypatch.setattr(sys, "meta_path", [Broken(), *sys.meta_path])
    with pytest.raises(ImportError, match=f"{cure}.*backend='av'"):
        Recorder(tmp_path, encoding=Encoding(backend="torchcodec"))
    assert error(record(tmp_path, scene(3)).frames().permute(0, 2, 3, 1), scene(3)) < 4
    assert [len(decode(record(tmp_path, scene(3), format=f).path)) for f in ("gif", "png")] == [
        3,
        3,
    ]


@pytest.mark.parametrize("format", ["mp4", "webm"])
def test_each_envs_flat_colour_comes_back_beside_a_logger_that_takes_rgb(
    tmp_path, format, backend, device
):
    colours = torch.cartesian_prod(*[torch.tensor([1, 140, 255], dtype=torch.uint8)] * 3)
    frames = colours.view(27, 1, 1, 3).expand(27, 17, 19, 3).to(device)
    for also in ([], [tape := Tape()]):
        options = {"format": format, "encoding": Encoding(backend=backend, crf=5)}
        with Recorder([tmp_path, *also], per_episode=True, **options) as recorder:
            recorder.add(frames)
        shown = torch.stack([clip.frames()[0, :, 6, 6] for clip in recorder.dump()])
        assert (shown.int() - colours).abs().max() <= 3
    assert torch.equal(torch.cat(tape.videos), frames.cpu())


@pytest.mark.parametrize("bad", [{"codec": "nope"}, {"preset": "nope"}])
def test_a_bad_setting_is_refused_by_either_backend(tmp_path, backend, bad):
    with pytest.raises(ValueError, match="Change that setting"):
        Recorder(tmp_path, encoding=Encoding(backend=backend, **bad))


def test_a_height_of_2_mod_4_keeps_its_colours(tmp_path, backend):
    frames = torch.tensor([200, 30, 30], dtype=torch.uint8).expand(3, 210, 160, 3)
    assert (
        error(decode(record(tmp_path, frames, encoding=Encoding(backend=backend)).path), frames) < 3
    )
