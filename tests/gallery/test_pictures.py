"""`Clip.frames`, and the commands `compare` and `strip`."""

import re
import shutil
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from tests.gallery.kit import copy, number_in, numbered, record
from tests.kit import LOSSLESS, decode, error, seconds
from torchrec_video import Recorder, read_clips
from torchrec_video.compose.overlays.marks import FAILURE, SUCCESS

FORMATS = ["mp4", "webm", "gif", "png"]


def picture(path):
    return torch.from_numpy(np.array(Image.open(path)))


def strip_numbers(path, count):
    cells = picture(path)[:, 4:].tensor_split(count, 1)
    return [number_in(cell[:, :-4]) for cell in cells]


@pytest.mark.parametrize("options", [*({"format": f} for f in FORMATS), {"encoding": LOSSLESS}])
def test_frames_are_the_recorded_ones_without_padding(tmp_path, options):
    record(tmp_path, 5, (33, 47), **options)
    frames = read_clips(tmp_path)[0].frames()
    assert (frames.shape, frames.dtype) == ((5, 3, 33, 47), torch.uint8)
    expected = torch.stack([numbered(index, 33, 47) for index in range(5)])
    assert error(frames.permute(0, 2, 3, 1), expected) < 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_strip_has_evenly_spaced_frames_and_the_events(cli, tmp_path, format):
    clip = record(tmp_path, 401, (33, 47), event_at=277, format=format, fps=29.97)
    cli("strip", clip.path, "--out", tmp_path / "a.png", "--frames", 5, "--no-labels")
    assert strip_numbers(tmp_path / "a.png", 5) == [0, 100, 200, 277, 400]
    assert picture(tmp_path / "a.png").shape == (6 * 33 + 8, 5 * (6 * 47 + 4) + 4, 3)


def test_a_strip_marks_the_event_outside_its_picture_and_wraps(cli, tmp_path):
    clip = record(tmp_path, 4, event_at=2, format="png")
    cli("strip", f"{clip.path}/", "--out", tmp_path / "new/a.PNG", "--columns", 2, "--height", 96)
    strip = picture(tmp_path / "new/a.PNG")
    is_red = strip[..., 0] - strip[..., 1].int() > 100
    quarters = [part.any().item() for row in is_red.chunk(2) for part in row.chunk(2, 1)]
    assert quarters[:3] == [False, False, True]
    top = len(strip) // 2 + 2
    assert strip[top : top + 96, 4:100].equal(numbered(2, 96, 96))


@pytest.mark.parametrize("format", FORMATS)
def test_a_clip_in_progress_and_one_without_a_sidecar_serve_too(cli, tmp_path, format):
    with Recorder(tmp_path / "job", format=format, fps=10) as recorder:
        for index in range(40):
            recorder.add(numbered(index))
        recorder.flush()
        (clip,) = read_clips(tmp_path / "job")
        cli("strip", clip.path.with_suffix(".json"), "--out", tmp_path / "a.png", "--frames", 2)
        newest = number_in(clip.frames()[-1].permute(1, 2, 0))
        assert strip_numbers(tmp_path / "a.png", 2) == [0, newest] != [0, 0]
    clip.path.with_suffix(".json").unlink()
    cli("strip", clip.path, "--out", tmp_path / "a.png", "--frames", 2)
    assert strip_numbers(tmp_path / "a.png", 2) == [0, 39]


@pytest.mark.parametrize("format", ["mp4", "webm", "gif"])
def test_compared_clips_keep_their_own_time_and_hold_their_ends(cli, tmp_path, format):
    clips = [
        record(tmp_path / "a", 6, (32, 48), fps=5),
        record(tmp_path / "b", 10, (64, 64), fps=20, format="png"),
        record(tmp_path / "b", 4, (15, 30), fps=8, format="gif"),
    ]
    out = tmp_path / f"all.{format}"
    cli("compare", *(clip.path for clip in clips), "--out", out)
    frames = decode(out)
    assert (len(frames), seconds(out)) == (24, pytest.approx(1.2, abs=0.01))
    panes = frames[:, -264:-8, 8:].split([384, 8, 256, 8, 512, 8], 2)[::2]
    for clip, pane in zip(clips, panes, strict=True):
        expected = [min(int(tick * clip.fps / 20), clip.num_frames - 1) for tick in range(24)]
        assert [number_in(frame) for frame in pane] == expected


def test_each_compared_clip_has_its_own_label(cli, tmp_path, sample):
    def headers(*labels):
        out = "--force", "--out", tmp_path / "a.gif"
        cli("compare", sample.path, sample.path, *out, "--labels", *labels)
        return decode(tmp_path / "a.gif")[0, :-264, 4:-4].chunk(2, 1)

    assert torch.equal(*headers("same", "same"))
    assert not torch.equal(*headers("same", "sämé"))
    assert not torch.equal(*headers("before", "after\n" + "very long " * 100))


def has(pixels, colour):
    return bool(((pixels.int() - torch.tensor(colour)).abs().amax(-1) < 25).any())


def test_a_strip_has_a_row_of_the_chosen_frames_for_each_clip(cli, tmp_path):
    clips = record(tmp_path, 30, format="png").path, record(tmp_path, 8, format="png").path
    cli("strip", *clips, "--out", tmp_path / "a.png", "--at", -1, 0, "0.5s", 20, "--no-labels")
    rows = picture(tmp_path / "a.png")[4:, 4:].chunk(2)
    long, short = ([cell[:-4, :-4] for cell in row.chunk(4, 1)] for row in rows)
    assert list(map(number_in, long)) == [29, 0, 5, 20]
    assert (list(map(number_in, short[:3])), short[3].min()) == ([7, 0, 5], 255)


def test_a_strips_rows_have_their_labels_and_marks(cli, tmp_path, sample):
    clips = [copy(sample, tmp_path, str(x), success=x) for x in (True, False, None)]
    out = "--out", tmp_path / "a.png", "--frames", 2
    cli("strip", *clips, *out, "--labels", "ours", "базовый", "ours", "--mark-success")
    rows = picture(tmp_path / "a.png")[4:].chunk(3)
    assert [(has(row, SUCCESS), has(row, FAILURE)) for row in rows] == [(1, 0), (0, 1), (0, 0)]
    cli("strip", *clips, *out, "--labels", "ours", "базовый", "ours")
    rows = picture(tmp_path / "a.png")[4:].chunk(3)
    assert ([rows[0].equal(row) for row in rows], cli.errors) == ([True, False, True], "")
    cli("strip", *clips, *out, "--labels", "a", "拿起", "碗")
    assert cli.errors.count("--font") == 1


def test_a_pdf_has_each_frame_and_its_text_as_text(cli, tmp_path):
    clip = record(tmp_path, 9, format="png")
    cli("strip", clip.path, "--out", tmp_path / "a.pdf", "--frames", 3, "--labels", r"$\oops$")
    data = (tmp_path / "a.pdf").read_bytes()
    assert len(re.findall(rb"/Subtype /Image[^>]*?/Width 192", data)) == 3
    streams = re.findall(rb"stream\n(x.*?)\nendstream", data, re.S)
    text = b"".join(zlib.decompressobj().decompress(stream) for stream in streams)
    letters = b"".join(re.findall(rb"\((.*?)\)", text)).replace(b"\0", b"")
    assert [word in letters for word in (b"oops$", b"0.40 s")] == [True, True]


def test_compare_marks_success_on_a_background_of_choice(cli, tmp_path, sample):
    short = record(tmp_path, 3)
    clips = copy(short, tmp_path, "a", success=True), copy(sample, tmp_path, "b", success=False)
    cli("compare", *clips, "--out", tmp_path / "dark.gif")
    options = "--mark-success", "--no-details", "--background", "white"
    cli("compare", *clips, "--out", tmp_path / "a.gif", *options)
    dark, frames = decode(tmp_path / "dark.gif"), decode(tmp_path / "a.gif")
    assert (frames.shape[1] < dark.shape[1], has(dark, SUCCESS)) == (True, False)
    assert (frames[:, 0].min() > 250, has(frames[0, :28], (0, 0, 0))) == (True, True)
    for half, colour, end in zip(frames.chunk(2, 2), (SUCCESS, FAILURE), (2, 9), strict=True):
        assert has(half[0, :28], colour)
        assert [has(frame[100], colour) for frame in half] == [n >= end for n in range(10)]


def test_joined_clips_play_one_after_another(cli, tmp_path):
    clips = record(tmp_path, 3, fps=5).path, record(tmp_path, 4, (48, 96)).path
    cli("compare", *clips, "--out", tmp_path / "a.mp4", "--join", "--height", 200)
    frames = decode(tmp_path / "a.mp4")[:, -200:-10]
    numbers = [*map(number_in, frames[:6, :, 108:308]), *map(number_in, frames[6:, :, 8:408])]
    assert (numbers, frames.shape[2]) == ([0, 0, 1, 1, 2, 2, 0, 1, 2, 3], 416)
    cli("compare", *clips * 2, "--out", tmp_path / "b.mp4", "--join", "--columns", 2)
    assert len(decode(tmp_path / "b.mp4")) == 12


def test_very_wide_clips_are_scaled_to_a_video_that_plays(cli, tmp_path):
    clips = [record(tmp_path, 2, size, format="png").path for size in [(4, 600), (600, 4)]]
    cli("compare", *clips * 3, "--out", tmp_path / "a.mp4")
    assert max(decode(tmp_path / "a.mp4").shape) <= 4096
    cli("strip", clips[0], "--out", tmp_path / "a.png")
    assert picture(tmp_path / "a.png").shape[1] == 2 * 604 + 4


@pytest.mark.parametrize("format", ["mp4", "png"])
def test_any_way_to_name_a_clip_finds_its_sidecar(cli, tmp_path, monkeypatch, format):
    clip = record(tmp_path / "run", 9, (33, 47), event_at=3, fps=60, format=format)
    (tmp_path / "best").symlink_to(clip.path)
    monkeypatch.chdir(clip.path if format == "png" else tmp_path)
    strips = []
    for name in (clip.path, tmp_path / "best", "." if format == "png" else "best"):
        cli("strip", name, "--out", "6frames.png")
        strips.append(picture("6frames.png"))
    assert all(map(strips[0].equal, strips))
    assert len(clip.frames()) == 9


def test_bad_arguments_name_their_fix_and_replace_nothing(cli, tmp_path):
    first, second = record(tmp_path), record(tmp_path)
    frames = record(tmp_path, format="png")
    (tmp_path / "old.mp4").write_text("an earlier result")
    (tmp_path / "notes.mp4").write_text("no video")
    cut = shutil.copytree(frames.path, tmp_path / "cut")
    (cut / "00000005.png").write_text("half")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for message, command, clip, out, *more in [
        ("replace the recording", "compare", first.path, first.path),
        ("replace the recording", "compare", first.path, second.path, "--force"),
        ("pass --force", "compare", first.path, "old.mp4"),
        ("smaller --height", "strip", first.path, "a.png", "--height", 100_000),
        ("smaller --height", "compare", first.path, "a.mp4", "--height", 100_000),
        ("Give another --out", "strip", first.path, "old.mp4/a.png"),
        ("replace the recording", "strip", first.path, frames.path / "00000000.png"),
        (".mp4 or .webm or .gif", "compare", first.path, "a.txt"),
        ("ends in .png", "strip", first.path, "a.jpg"),
        ("does not exist", "compare", tmp_path / "typo.mp4", "old.mp4"),
        ("a folder, not a clip", "strip", tmp_path, "a.png"),
        ("Cannot read", "compare", tmp_path / "notes.mp4", "old.mp4"),
        ("Cannot read", "compare", cut, "old.mp4", "--force"),
        ("frames up to 9, or 0.90s", "strip", first.path, "a.png", "--at", 0, 10),
        ("times such as 1.5s", "strip", first.path, "a.png", "--at", "1.5"),
        ("not allowed with", "strip", first.path, "a.png", "--at", 1, "--frames", 6),
        ("Recorder(success=)", "compare", first.path, "a.mp4", "--mark-success"),
        ("such as white", "compare", first.path, "a.mp4", "--background", "whiet"),
        ("path of a .ttf", "strip", first.path, "a.pdf", "--font", first.path),
        ("2 labels for 1", "compare", first.path, "old.mp4", "--labels", "a", "b"),
    ]:
        assert message in cli(command, clip, "--out", tmp_path / out, *more, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
