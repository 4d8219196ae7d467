"""What goes wrong, in Chromium: the plots of the counts, and the cards under them."""

import json

import numpy as np
import pytest

from tests.gallery.browser import expect, expect_cards, press, texts, until
from tests.gallery.kit import copy, fall, numbered, served, write_counts
from torchrec_video import Event, Recorder, Replay, redraw

COUNTS = {"fell/trip": [160, 80, 40, 20], "fell/slip": [0, 1, 0, 0]}


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def bar_heights(page):
    bars = page.locator(".cause-plot").first.locator(".cause-bar")
    return [bar.bounding_box()["height"] for bar in bars.all()]


@pytest.mark.parametrize("per_step", [1, 4096])
def test_a_stretch_of_an_earlier_release_shows_its_clips_whatever_their_steps_count(
    page, show, tmp_path, sample, per_step
):
    write_counts(tmp_path, COUNTS)
    falls = {"a": ("trip", 240), "b": ("trip", 260), "c": ("slip", 300), "d": ("trip", 900)}
    for name, (cause, step) in falls.items():
        fall(sample, tmp_path, name, cause, step * per_step, seconds=step / 2.5)
    page.set_viewport_size({"width": 1366, "height": 650})
    show(page, tmp_path)
    assert texts(page, ".cause-title") == ["trip1 in 3.33", "slip1 in 1,000"]
    assert page.inner_text("#causes-hint").startswith("Batch steps between events")
    assert ("recorder's own" in page.inner_text("#causes-hint")) == (per_step > 1)
    assert texts(page, ".card-cause") == ["trip", "slip", "trip", "trip"]
    expect(page.locator(".card").first).to_be_in_viewport(ratio=1)
    bars = page.locator(".cause-plot").first.locator(".cause-bar")
    heights = bar_heights(page)
    assert [height / heights[0] for height in heights] == pytest.approx([1, 2, 4, 8], 0.01)

    page.mouse.move(*middle_of(bars.nth(1)))
    assert (
        page.text_content("#cause-tip") == "1 in 3.13 batch steps80 eventssteps 250 to 499 · 1 clip"
    )
    page.mouse.click(*middle_of(bars.nth(1)))
    expect_cards(page, "b")
    page.reload()
    expect(page.locator("#picked")).to_contain_text("250 to 499: 80 events in 250 batch steps")
    page.locator(".cause-plot svg").first.focus()
    press(page, "End ArrowLeft Enter")
    expect(page.locator("#no-match")).to_contain_text("This stretch has no clip of that cause")
    page.click("#nearest-clip")
    expect_cards(page, "d")
    page.click("#whole-run")
    expect_cards(page, "dba")
    page.locator(".cause-title").last.click()
    expect_cards(page, "c")
    page.click("#clear-picked")
    expect_cards(page, "dcba")


def test_fewer_falls_rise_and_time_outs_change_nothing(page, show, tmp_path):
    # Every episode ends in a fall, so the falls for each episode would stay the same.
    for index, falls in enumerate([500, 250, 100, 0]):
        step = {"name": f"video.{index}", "first": 250 * index, "envs": 64}
        write_counts(tmp_path / "learns", {"fell": [falls]}, episodes=falls, **step)
        write_counts(tmp_path / "flat", {"fell": [8]}, episodes=8 + 64 * (index == 3), **step)
    show(page, tmp_path / "flat")
    assert len(set(bar_heights(page))) == 1
    assert texts(page, ".cause-title") == ["fell1 in 2,000"]
    show(page, tmp_path / "learns")
    first, second, third, without = bar_heights(page)
    assert (second / first, third / first) == pytest.approx((2, 5), 0.01)
    assert without > third
    page.mouse.move(*middle_of(page.locator(".cause-bar.no-event")))
    expect(page.locator("#cause-tip")).to_contain_text("no eventin 16,000 env steps")


def record_falls(folder, steps, falls, **options):
    """Four envs, the first of which falls on these steps."""
    event = Event("fell", before=1, after=0, name="fell")
    with Recorder(folder, render=Replay(), event_trigger=event, **options) as job:
        job.add(np.zeros((4, 3)))
        for step in range(steps):
            fell = (np.arange(4) == 0) & (step in falls)
            job.add(np.zeros((4, 3)), reward=np.ones(4), values={"fell": fell})


def test_a_restart_follows_with_a_mark_and_each_clip_is_under_its_own_stretch(page, show, tmp_path):
    record_falls(tmp_path / "a", 310, [249, 251, 309], step="frames")
    record_falls(tmp_path / "a", 600, [5, 248, 250], step="frames")
    show(page, tmp_path / "a")
    expect(page.locator(".cause-restart")).to_have_count(1)
    page.locator(".cause-plot svg").focus()
    stretches = {"0 to 249": 1, "250 to 309": 2, "310 to 559": 2, "560 to 809": 1}
    for steps, clips in stretches.items():
        press(page, "ArrowRight Enter")
        expect(page.locator("#picked")).to_contain_text(f"steps {steps}: {clips} event")
        expect(page.locator(".card")).to_have_count(clips)
    press(page, "End Enter")
    expect(page.locator("#picked")).to_contain_text("no event in 400 env steps")

    # Beside another run the stretches are even, and a clip goes where its event is counted.
    write_counts(tmp_path / "b", {"fell": [0]}, envs=4)
    show(page, tmp_path)
    page.locator(".cause-plot svg").focus()
    press(page, "Home ArrowRight Enter")
    expect(page.locator("#picked")).to_contain_text("4 events")
    expect(page.locator(".card")).to_have_count(4)


def test_the_mean_return_is_drawn_without_any_clip(page, show, tmp_path):
    write_counts(tmp_path, COUNTS, envs=8)
    show(page, tmp_path)
    expect(page.locator("#chart-hint")).to_contain_text("the mean of all episodes")
    heights = page.locator("#chart canvas").evaluate("""canvas => [0.3, 0.6, 0.85].map(share => {
      const { width, height } = canvas;
      const { data } = canvas.getContext("2d").getImageData(share * width, 0, 1, height);
      const isBlue = (_, y) => data[4 * y + 3] > 100 && data[4 * y + 2] > data[4 * y] + 100;
      return height - Array.from({ length: height }).findIndex(isBlue);
    })""")
    assert heights[0] < heights[1] < heights[2]


def test_a_finger_picks_a_stretch_and_no_cause_is_hidden_without_a_sign(
    browser, show, tmp_path, sample
):
    write_counts(tmp_path, COUNTS | {f"fell/<b>rare {n}": [0, 0, 0, 1] for n in range(5)})
    fall(sample, tmp_path, "a", "trip", 10), fall(sample, tmp_path, "b", "trip", 300)
    with browser.new_page(viewport={"width": 360, "height": 700}, has_touch=True) as page:
        show(page, tmp_path)
        expect(page.locator(".cause-plot")).to_have_count(4)
        page.touchscreen.tap(*middle_of(page.locator(".cause-bar").first))
        expect_cards(page, "a")
        expect(page.locator(".card")).to_be_in_viewport()
        page.get_by_text("Show all 7 causes").tap()
        assert texts(page, ".cause-title b")[1:] == [*(f"<b>rare {n}" for n in range(5)), "slip"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_counts_without_clips_have_their_chart_as_they_come_and_a_line_for_each_run(page, tmp_path):
    write_counts(tmp_path / "all/a", {"fell/trip": [0]})
    with served(tmp_path / "all") as address:
        page.goto(address)
        expect(page.locator("#causes-hint")).to_have_text("No event so far, in 200 ended episodes")
        expect(page.locator("#wrong-folder")).to_be_hidden()
        write_counts(tmp_path / "all/a", COUNTS)
        write_counts(tmp_path / "all/b", {"fell/trip": [10, 10]})
        write_counts(tmp_path / "all/c", {"nan": [3, 4]}, episodes=0)
        expect(page.locator(".cause-title")).to_have_text(
            ["trip1 in 3.331 in 25", "nan1 in 71.4", "slip1 in 1,000no event"]
        )
        assert texts(page, "#legend .run") == ["all/a", "all/b", "all/c"]
        plots = page.locator(".cause-plot").all()
        assert [plot.locator(".cause-line").count() for plot in plots] == [2, 1, 2]
        plots[0].locator("svg").focus()
        press(page, "Home")
        assert texts(page, ".cause-rows > *") == [
            *("all/b", "1 in 25 batch steps", "10 events"),
            *("all/a", "1 in 1.56 batch steps", "160 events"),
        ]
        press(page, "Enter")
        assert texts(page, ".picked-run") == [
            "all/a160 events in 250 batch steps, one in 1.56",
            "all/b10 events in 250 batch steps, one in 25",
        ]
        page.goto(f"{address}#run=all/b")
        expect(page.locator(".cause-title")).to_have_text(["trip1 in 25"])


def test_record_now_names_only_its_own_clip_which_is_a_card_before_it_is_drawn(
    page, tmp_path, sample
):
    options = {"render": Replay(), "episode_trigger": False, "video_length": 3}
    with served(tmp_path) as address, Recorder(tmp_path, **options) as job:
        page.goto(address)
        job.add(np.zeros(3))
        page.click("#record")
        expect(page.locator("#request")).to_contain_text("Asked for a clip")
        other = copy(sample, tmp_path, "of_a_later_job", writing=True, complete=False)
        expect(page.locator(".badge.recording")).to_have_count(1)
        assert "later_job" not in page.inner_text("#request")
        other.with_suffix(".json").unlink()
        until(page, lambda: job.add(np.zeros(3), reward=1.0) or job.flush() or has_clip(tmp_path))
        expect(page.locator("#request")).to_contain_text("video_000000.mp4. It waits to be drawn.")
        expect(page.locator(".card-note")).to_have_text(["not drawn yet"])
        expect(page.locator(".poster polyline")).to_have_count(1)
        expect(page.locator("#undrawn-note")).to_contain_text("redraw('.', Replay(draw))")
        expect(page.locator("#empty")).to_be_hidden()
        redraw(tmp_path, Replay(lambda state: numbered(1)))
        expect(page.locator(".poster img")).to_have_count(1)
        expect(page.locator("#undrawn-note")).to_be_hidden()
        assert "waits" not in page.inner_text("#request")


def has_clip(folder):
    return any("requested" in json.loads(file.read_text()) for file in folder.glob("video*.json"))


def test_twelve_runs_have_their_colours_and_each_point_at_one_spot_is_reached(
    page, show, tmp_path, sample
):
    for seed in range(12):
        copy(sample, tmp_path / f"seed{seed}", f"c{seed}", created_ns=10**9 - seed * 10**6)
    page.set_viewport_size({"width": 1366, "height": 1200})
    show(page, tmp_path)
    colours = "all => all.map(dot => dot.style.background)"
    on_cards = page.locator(".card .dot").evaluate_all(colours)
    assert on_cards == page.locator("#legend .dot").evaluate_all(colours)
    assert len(set(on_cards)) == 12
    page.locator("#chart canvas").focus()
    spots, reached = [], set()
    for _ in range(12):
        press(page, "ArrowRight")
        spots.append(middle_of(page.locator("#ring")))
    for spot in spots:
        page.mouse.move(*spot)
        reached.add(page.text_content("#tip .run"))
    assert len(reached) == 12


def test_a_resize_keeps_the_same_clips_in_view(page, show, tmp_path, sample):
    for index in range(600):
        copy(sample, tmp_path, f"c{index}", created_ns=index * 10**6)
    show(page, tmp_path)
    first_row = """async () => {
      await new Promise(requestAnimationFrame);
      const cards = [...document.querySelectorAll(".card")].filter(card => {
        const box = card.getBoundingClientRect();
        return box.top <= 0 && box.bottom > 0;
      });
      return cards.map(card => card.querySelector(".name").textContent);
    }"""
    expect(page.locator("#count")).to_have_text("600 clips")
    page.evaluate("scrollTo(0, 30_000)")
    until(page, lambda: page.evaluate(first_row))
    name = page.evaluate(first_row)[0]
    for width in (1700, 400, 820, 1366, 1100):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(first_row)
        until(page, lambda: name in page.evaluate(first_row))
    assert page.evaluate("scrollY") == pytest.approx(30_000, abs=2)
