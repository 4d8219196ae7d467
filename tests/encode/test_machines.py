"""Other FFmpegs, containers, stores and cards than this machine's."""

import errno
import os
import re
import struct
from pathlib import Path

import pytest
import torch

from tests.kit import HAS_TORCHCODEC, Clock, decode, error, run, scene, transitions
from torchrec_video import Encoding, Recorder, encode_video, read_clips
from torchrec_video.encode import codec_check, cores, video


def record(folder, frames, **options):
    with Recorder(folder, **options) as recorder:
        recorder(transitions(frames))
    return recorder.dump()[0]


@pytest.fixture
def codecs(monkeypatch):
    """Maps a codec's name to the one that stands in for it, or to a function that says which."""
    if not HAS_TORCHCODEC:
        pytest.skip("torchcodec does not load")
    stand_ins, asked, real = {}, [], video.encoder_class()

    class Encoder(real):
        def add_video(self, **arguments):
            asked.append(arguments)
            codec = stand_ins.get(arguments["codec"], arguments["codec"])
            if codec != arguments["codec"]:
                arguments = arguments | {"codec": codec() if callable(codec) else codec}
                arguments["extra_options"] = {}
            return super().add_video(**arguments)

    monkeypatch.setattr(video, "encoder_class", lambda: Encoder)
    codec_check._has.cache_clear()
    yield stand_ins, asked
    codec_check._has.cache_clear()


def test_an_ffmpeg_without_libx264_uses_another_h264_encoder(tmp_path, codecs):
    codecs[0].update(libx264="missing", libopenh264="libx264")
    assert error(decode(record(tmp_path, scene()).path), scene()) < 4
    assert error(decode(encode_video(scene(), tmp_path / "a.mp4", 10)), scene()) < 4
    assert codecs[1][-1]["codec"] == "libopenh264"


def test_an_ffmpeg_with_no_h264_encoder_blames_no_setting(tmp_path, codecs):
    codecs[0].update(dict.fromkeys(["libx264", *codec_check._OTHER_H264], "missing"))
    with pytest.raises(ValueError, match=r"has no H.264 encoder.*format='webm'"):
        Recorder(tmp_path)


def test_nvenc_has_quality_20_and_clips_past_the_cards_limit_go_to_x264(tmp_path, codecs):
    sessions = iter(["libx264"] * 3)  # the check, and two clips
    codecs[0]["h264_nvenc"] = lambda: next(sessions, "missing")
    recorder = Recorder(tmp_path, per_episode=True, encoding=Encoding(codec="h264_nvenc"))
    with pytest.warns(UserWarning, match="NVENC refused") as caught:
        run(Clock([3] * 4).append_transform(recorder), 3), recorder.close()
    assert len(caught) == 1
    assert [len(decode(clip.path)) for clip in read_clips(tmp_path)] == [4] * 4
    assert codecs[1][0]["extra_options"]["cq"] == 20
    assert [arguments["codec"] for arguments in codecs[1]].count("libx264") == 2


def test_a_colour_tag_gives_the_right_colours_or_a_refusal(tmp_path, backend):
    green = torch.tensor([40, 200, 60], dtype=torch.uint8).expand(2, 64, 64, 3)
    try:
        clip = record(
            tmp_path, green, encoding=Encoding(options={"colorspace": "bt709"}, backend=backend)
        )
    except ValueError as refusal:
        assert "without converting" in str(refusal)  # noqa: PT017
    else:
        assert error(decode(clip.path), green) < 3


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 96),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, files, expected):
    for name, text in (files | {"own": "0::/job/task"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    path = record(tmp_path, scene(2)).path
    assert int(re.search(rb" threads=(\d+)", path.read_bytes())[1]) <= max(1, expected * 3 // 2)
    assert cores.usable_cores() == expected


def test_a_canvas_too_large_for_windows_is_warned_about_once(tmp_path):
    with pytest.warns(UserWarning, match="4096x2304") as caught:
        record(tmp_path, scene(2, 16, 4200), max_size=5000, video_length=1)
    assert len(caught) == 1


def test_a_finished_mp4_states_its_duration(tmp_path):
    for path in (
        record(tmp_path, scene(25), fps=10).path,
        encode_video(scene(25), tmp_path / "a.mov", 10),
    ):
        data = path.read_bytes()
        ticks_a_second, ticks = struct.unpack_from(">II", data, data.index(b"mvhd") + 16)
        assert ticks / ticks_a_second == 2.5
        assert len(decode(path)) == 25


def test_a_store_that_cannot_rename_is_refused_when_the_recorder_is_built(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(Path, "replace", unsupported)
    with pytest.raises(OSError, match=r"cannot be renamed.*local folder"):
        Recorder(tmp_path / "videos")
    assert list(tmp_path.iterdir()) == []
