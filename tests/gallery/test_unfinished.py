"""The player on clips that are open, killed, deleted or not drawn yet."""

import json
import os
import shutil

import av
import pytest

from tests.gallery.browser import expect, press, shown, until
from tests.gallery.kit import add_numbers, copy, numbered, record, served
from tests.gallery.plots import LABELS, labels, link, open_paused, robot, values
from tests.kit import slow
from torchrec_video import Recorder


def open_copy(tmp_path, frames, **options):
    """A folder with a clip as it was while it was open, and that clip's file."""
    with Recorder(tmp_path / "job", data="x", fps=20, **options) as job:
        for index in range(frames):
            job.add(numbered(index), values={"x": index})
        job.flush()
        folder = shutil.copytree(tmp_path / "job", tmp_path / "open")
    return folder, next(path for path in folder.glob("video*") if path.suffix != ".json")


@pytest.mark.parametrize("format", ["mp4", *map(slow, ["webm", "gif", "png"])])
def test_an_open_clip_that_is_deleted_says_so_and_plays_again(page, tmp_path, format):
    folder, path = open_copy(tmp_path, 50, format=format)
    with served(folder) as address:
        page.goto(link(address, path.name))
        page.select_option("#speed", "4")
        expect(page.locator(".flag")).to_have_text("waiting for frames")
        expect(page.locator(".note")).to_contain_text("plotted once the clip ends")
        path.with_suffix(".json").unlink()
        shutil.rmtree(path) if format == "png" else path.unlink()
        expect(page.locator(".flag")).to_have_text("deleted")
        expect(page.locator("figcaption :is(.badge, a, .note)")).to_have_count(0)
        press(page, "Home")
        until(page, lambda: shown(page) == [0])
        page.click("#play")
        until(page, lambda: shown(page) > [5])
        expect(page.locator(".message")).to_be_hidden()


def test_an_unfinished_mp4_ends_on_the_frame_that_is_named_and_says_why_it_has_no_plots(
    page, tmp_path
):
    folder, path = open_copy(tmp_path, 60)
    with av.open(str(path)) as video:
        stored = {round(x.pts * x.time_base * 20) for x in video.demux() if x.pts is not None}
    with served(folder) as address:
        page.goto(link(address, path.name))
        expect(page.locator("#clock")).to_contain_text("frame")
        last = int(page.locator("#position").get_attribute("max"))
        assert set(range(last + 1)) <= stored
        assert last >= len(stored) - 5
        press(page, "End")
        until(page, lambda: shown(page) == [last])
        os.utime(path, (0, 0))  # as long after a kill
        expect(page.locator(".note")).to_contain_text("its job stopped before any numbers")


def test_an_undrawn_clip_has_plots_and_a_timeline_and_plays_once_it_is_drawn(page, cli, tmp_path):
    path = copy(record(tmp_path / "source"), tmp_path / "run", "a", event="fell", event_frame=7)
    add_numbers(path, robot(), labels=LABELS)
    sidecar, video = path.with_suffix(".json"), path.rename(tmp_path / "a.mp4")
    drawn = sidecar.read_text()
    states = {"format": "torchrec_video.states", "path": "a.npz", "width": 0, "height": 0}
    sidecar.write_text(json.dumps(json.loads(drawn) | states | {"replay": {}}))
    with served(path.parent) as address:
        opened = link(address, "a.mp4")
        exported = f"file://{cli('export', path.parent).strip()}#{opened.split('#')[1]}"
        for place in (exported, opened):
            open_paused(page, place)
            expect(page.locator(".message")).to_contain_text("Not drawn yet")
            expect(page.locator(".message code", has_text="redraw(")).to_be_visible()
            expect(page.locator("figcaption a")).to_have_count(0)
            expect(labels(page, "action").nth(8)).to_have_text("FL_calf")
            press(page, "l Space")
            expect(page.locator("#clock")).to_contain_text("frame 9 / 9")
            press(page, "e")
            expect(values(page, "action").first).to_have_text("7")
        video.rename(path)
        sidecar.with_suffix(".draft").write_text(drawn)
        sidecar.with_suffix(".draft").replace(sidecar)
        until(page, lambda: shown(page) == [7])
        expect(page.locator(".message")).to_be_hidden()
        expect(page.locator("figcaption a")).to_contain_text("Download (48")
