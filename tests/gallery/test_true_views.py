"""The page and its copies say no more and no less than what was recorded."""

import json

import numpy as np
import pytest

from tests.gallery.browser import expect, press, shown, texts
from tests.gallery.kit import add_numbers, copy, fall, numbered, record, served, write_counts
from tests.gallery.plots import link, open_paused, plot, values
from tests.states import kit as states
from torchrec_video import Event, Grid, Keep, Recorder, Replay, read_clips, redraw
from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.copies import copy_clips


def test_a_falls_last_frame_shows_the_action_that_led_to_it_and_marks_the_largest(page, tmp_path):
    with Recorder(tmp_path, per_episode=True, data="action") as recorder:
        recorder.add(numbered(0))
        for step in 1, 2, 3:
            recorder.note(action=np.float32([step, -2 * step, 0.5]))
            recorder.add(numbered(step), reward=1, terminated=step == 3)
    with served(tmp_path) as address:
        open_paused(page, link(address, read_clips(tmp_path)[0].path.name))
        press(page, "End")
        expect(values(page, "action")).to_have_text(["3", "-6", "0.5"])
        expect(page.locator(".largest .value")).to_have_text("-6")
        expect(plot(page, "action").locator(".about")).to_have_text("that led to this frame")
        press(page, "ArrowLeft")
        expect(plot(page, "action").locator(".about")).to_be_empty()


def test_pictures_follow_the_slider_and_the_clock_stays_with_them(page, tmp_path):
    record(tmp_path, 120, (240, 320))
    drag = """async () => {
      const seen = [], slider = document.querySelector("#position");
      const canvas = document.querySelector(".screen canvas").getContext("2d");
      for (let frame = 0; frame < 120; frame++) {
        slider.value = frame;
        slider.dispatchEvent(new Event("input"));
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        const [high, low] = [160, 266].map(x => canvas.getImageData(x, 5, 1, 1).data[1] >> 4);
        const clock = document.querySelector("#clock").textContent;
        seen.push([16 * high + low, Number(clock.split(" ")[1])]);
      }
      return seen;
    }"""
    with served(tmp_path) as address:
        page.goto(address), page.click(".card a")
        expect(page.locator("#clock")).to_contain_text("/ 119")
        press(page, "Home")
        expect(page.locator("#clock")).to_contain_text("frame 0 ")
        pictures, clocks = zip(*page.evaluate(drag), strict=True)
    assert (pictures, len(set(pictures)) > 5) == (clocks, True), shown(page)


@pytest.mark.parametrize("render", [False, Replay(states.flat(16))], ids=["pixels", "states"])
def test_a_grids_layout_is_in_its_sidecar(tmp_path, render):
    frames = np.full((3, 1) if render else (3, 16, 16, 3), 99, np.uint8)
    layout = Grid(aspect_ratio=3, padding=2)
    with Recorder(tmp_path, render=render, layout=layout, video_length=1) as recorder:
        recorder.add(frames)
    (file,) = tmp_path.glob("*.json")
    assert json.loads(file.read_text())["grid"] == {"columns": 3, "gap": 2}


def test_clips_in_step_can_be_told_apart_and_long_legends_say_what_they_list(
    page, tmp_path, sample
):
    terms = {f"terms/reward/{n}": np.full(10, n / 1) for n in range(70)}
    for seed in 1, 2:
        path = copy(sample, tmp_path / f"a_long_name_of_a_sweep_of_many_seed_{seed}", "a")
        add_numbers(path, {"pair": np.ones((10, 2)), "obs": np.ones((10, 48))} | terms)
    with served(tmp_path) as address:
        names = [f"{x.name}/a.mp4" for x in sorted(tmp_path.iterdir())]
        open_paused(page, link(address, names[0]))
        assert page.locator(".heat .readout.scrolls").count() == 0
        expect(plot(page, "terms/reward").locator(".about")).to_contain_text("scroll for more")
        open_paused(page, link(address, *names))
        assert texts(page, "figcaption a") == ["…seed_1: a.mp4", "…seed_2: a.mp4"]
        keys = plot(page, "pair").locator(".key path").all()
        assert [key.get_attribute("stroke-dasharray") for key in keys] == ["", "6 3"] * 2
        page.goto(f"{link(address, names[0])}+0123456789ab")
        expect(page.locator("#toast")).to_contain_text("One of the link's clips")
        assert page.evaluate("() => document.querySelector('#toast').matches(':popover-open')")


def test_an_export_names_its_conditions_and_has_the_whole_runs_figures(
    page, show, tmp_path, sample
):
    folder = tmp_path / "all"
    (
        write_counts(folder / "old", {"fell/contact": [5, 5]}),
        write_counts(folder / "new", {"fell/tilt": [1, 0]}),
    )
    for number in range(10):
        fall(sample, folder / "old", f"c{number}", "contact", 9, success=number < 3, episode=number)
    show(page, folder, "--where", "success=false", "--out", tmp_path / "out")
    expect(page.locator("#choice")).to_contain_text("success=false, which leaves out 3 others")
    expect(page.locator("#rates")).to_contain_text("30%")
    expect(page.locator("#legend > span")).to_have_count(2)
    page.locator("#cause-plots button").first.click()
    assert "cause=" in page.url
    page.go_back()
    expect(page.locator(".card")).to_have_count(7)
    assert (page.url.startswith("file:"), "cause=" in page.url) == (True, False)


@pytest.mark.parametrize(
    "condition", ["cause=fell/tilt", "cmd[0]>0.5", "cmd[-1]=7", "folder=all/b"]
)
def test_a_condition_means_the_same_to_list_and_to_the_page(
    cli, page, show, tmp_path, sample, condition
):
    fall(sample, tmp_path / "all/a", "no", "contact", 1, info={"cmd": [0.1, 2]})
    fall(sample, tmp_path / "all/b", "yes", "tilt", 2, info={"cmd": [0.9, 7]})
    listed = json.loads(cli("list", tmp_path / "all", "--where", condition, "--json"))
    assert [row["file"] for row in listed] == ["b/yes.mp4"]
    show(page, tmp_path / "all")
    page.fill("#search", condition)
    expect(page.locator(".card .name")).to_have_text(["yes.mp4"])


def test_record_now_with_an_old_token_says_so(page, run_folder):
    with served(run_folder) as address:
        page.goto(address)
        page.route("**/record?*", lambda route: route.continue_(url=f"{route.request.url}x"))
        page.route("**/clips?*", lambda route: route.continue_(url=f"{route.request.url}x"))
        page.click("#record")
        expect(page.locator("#request")).to_contain_text("new token")


@pytest.fixture
def undrawn(tmp_path):
    states.record(tmp_path / "run", Replay(), episodes=3, format="mp4").close()
    return tmp_path / "run"


def test_clips_that_are_drawn_during_a_copy_are_all_in_it(undrawn, tmp_path):
    (catalog := Catalog([undrawn], has_undrawn=True)).refresh()
    redraw(undrawn, Replay(lambda state: np.full((8, 8, 3), 99, np.uint8)))
    assert copy_clips(catalog, list(catalog.entries.values()), tmp_path / "out") == []
    assert [len(clip.frames()) for clip in read_clips(tmp_path / "out")] == [4] * 3


def test_half_a_file_of_numbers_gets_one_message_that_names_it(cli, undrawn, tmp_path):
    file = min(undrawn.glob("*.npz"))
    file.write_bytes(file.read_bytes()[:400])
    cli("export", undrawn, "--out", tmp_path / "out")
    assert cli.errors.count(f"{file.name} is damaged") == 1
    assert f"{file.name} is damaged" in cli("draw", undrawn, fails=True)


def test_over_its_budget_keep_holds_each_causes_newest_clip(tmp_path):
    events = [Event(name, before=1, after=0, limit=99, name=name) for name in ("rare", "common")]
    with Recorder(tmp_path, event_trigger=events, keep=Keep(max_bytes=8000)) as recorder:
        for step in range(60):
            recorder.add(
                numbered(step), reward=0, values={"rare": step == 2, "common": step % 3 == 1}
            )
    kept = [clip.event for clip in read_clips(tmp_path)]
    assert (kept[0], set(kept[1:]), len(kept) < 10) == ("rare", {"common"}, True)
