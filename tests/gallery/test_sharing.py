"""`export --where --out`."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.gallery.kit import add_numbers, fall, record, write_counts
from torchrec_video import Recorder, Replay, read_clips
from torchrec_video.gallery import copies


def files_in(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def falls(tmp_path, sample):
    """Two runs, with counts, a damaged sidecar and a file of the user's."""
    for run, name, cause in ("a", "one", "tipped"), ("a", "two", "slid"), ("b", "three", "slid"):
        clip = fall(sample, tmp_path / "videos" / run, name, cause, step=10)
        add_numbers(clip, {"action": np.ones((10, 2))})
        write_counts(clip.parent, {"fell/tipped": [7, 3], "fell/slid": [1, 1]})
    (tmp_path / "videos/a/notes.txt").write_text("mine")
    shutil.copy(sample.path, tmp_path / "videos/a/video_000009.mp4")
    (tmp_path / "videos/a/video_000009.json").write_text("{")
    return tmp_path / "videos"


def test_only_the_chosen_clips_are_copied_with_their_numbers_and_counts(cli, falls, tmp_path):
    before, out = files_in(falls), tmp_path / "for you/new"
    assert cli("export", falls, "--where", "cause=tipped", "--out", out) == f"{out}/index.html\n"
    copied = {name: x for name, x in files_in(out).items() if not name.startswith("index")}
    names = "a/one.mp4", "a/one.json", "a/one.npz", "a/video.a.counts.csv", "b/video.a.counts.csv"
    assert copied == {name: before[name] for name in names}
    assert files_in(falls) == before


@pytest.mark.parametrize("is_copied", [False, True])
def test_nothing_has_a_path_of_this_machine(cli, falls, tmp_path, is_copied):
    with Recorder(falls / "states", render=Replay()) as recorder:
        recorder.add(np.zeros(3))
    out = tmp_path / "out" if is_copied else falls
    cli("export", falls, *["--out", out] * is_copied)
    assert len(read_clips(out / "states", undrawn=True)) == 1
    assert [name for name, x in files_in(out).items() if os.fsencode(tmp_path) in x] == []


def test_the_copy_shows_its_clips_plots_and_counts_anywhere(cli, falls, tmp_path, page):
    cli("export", falls, "--where", "cause=slid", "--out", tmp_path / "out")
    shutil.rmtree(falls)
    page.goto(((tmp_path / "out").rename(tmp_path / "moved") / "index.html").as_uri())
    page.wait_for_selector(".card")
    assert page.locator(".card").count() == 2
    assert "tipped" in page.inner_text("#causes")
    page.locator(".card a").first.click()
    page.wait_for_selector("#plots canvas")


def test_without_out_the_page_in_the_folder_has_only_the_chosen_clips(cli, falls):
    cli("export", falls, "--where", "cause=tipped")
    page = (falls / "index.html").read_text(encoding="utf-8")
    assert ("a/one.mp4" in page, "a/two.mp4" in page) == (True, False)


def test_a_folder_that_has_anything_is_refused_and_so_is_a_choice_of_nothing(cli, falls, tmp_path):
    before = files_in(tmp_path)
    for out in falls, falls / "a/notes.txt", tmp_path:
        assert "Give --out a new folder" in cli("export", falls, "--out", out, fails=True)
    told = cli("export", falls, "--where", "step>99", "--out", tmp_path / "out", fails=True)
    assert "None of the 3 clips" in told
    assert (files_in(tmp_path), (tmp_path / "out").exists()) == (before, False)


def test_a_clip_that_keep_deletes_meanwhile_costs_only_itself(cli, falls, tmp_path, monkeypatch):
    def delete_then_copy(source, target, copy=shutil.copyfile):
        (falls / "a/two.mp4").unlink(missing_ok=True)
        copy(source, target)

    monkeypatch.setattr(copies.shutil, "copyfile", delete_then_copy)
    (falls / "a/video_000009.json").unlink()
    cli("export", falls, "--out", tmp_path / "out")
    assert "a/two.mp4" in cli.errors
    assert sorted(clip.path.stem for clip in read_clips(tmp_path / "out")) == ["one", "three"]


def test_a_folder_of_frames_is_copied_without_other_files(cli, tmp_path):
    clip = record(tmp_path / "videos", 3, format="png")
    (clip.path / "mine.txt").touch()
    cli("export", tmp_path / "videos", "--out", tmp_path / "out")
    (copy,) = read_clips(tmp_path / "out")
    assert (copy.frames().equal(clip.frames()), len(os.listdir(copy.path))) == (True, 3)


@pytest.mark.slow
def test_a_copied_model_draws_the_same_and_names_no_folder(cli, tmp_path):
    mujoco = pytest.importorskip("mujoco")
    Image.new("RGB", (4, 4), "red").save(paint := tmp_path / "é paint.png")
    corners = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
    (shape := tmp_path / "tip.obj").write_text(corners)
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><asset><mesh name="tip" file="{shape}"/>
    <texture name="paint" type="2d" file="{paint}"/><material name="paint" texture="paint"/></asset>
    <worldbody><light pos="0 0 3"/><geom type="plane" size="1 1 1" material="paint"/>
    <body><freejoint/><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>""")
    with Recorder(tmp_path / "videos", render=Replay.mujoco(model, size=64)) as recorder:
        recorder.add(mujoco.MjData(model))
    cli("export", tmp_path / "videos", "--out", tmp_path / "out")
    pictures = []
    for folder, has_path in (tmp_path / "videos", True), (tmp_path / "out", False):
        assert any(os.fsencode(tmp_path) in x for x in files_in(folder).values()) == has_path
        cli("draw", read_clips(folder)[0].path, "--size", 96, "--out", folder / "again.gif")
        pictures.append(np.array(Image.open(folder / "again.gif").convert("RGB")))
    assert np.array_equal(*pictures)
    assert pictures[0].std() > 10
