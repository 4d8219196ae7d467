"""What goes wrong, in Chromium: the plots of the counts, and the cards under them."""

import json

import numpy as np
import pytest

from tests.gallery.browser import expect, expect_cards, press, texts, until
from tests.gallery.kit import copy, fall, numbered, served, write_counts
from torchrec_video import Recorder, Replay, redraw

COUNTS = {"fell/trip": [160, 80, 40, 20], "fell/slip": [0, 1, 0, 0]}


@pytest.fixture
def show(cli):
    def show(page, folder):
        page.goto(f"file://{cli('export', folder).strip()}")

    return show


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("per_step", [1, 4096])
def test_a_stretch_shows_its_causes_clips_whatever_their_steps_count(
    page, show, tmp_path, sample, per_step
):
    write_counts(tmp_path, COUNTS)
    falls = {"a": ("trip", 240), "b": ("trip", 260), "c": ("slip", 300), "d": ("trip", 900)}
    for name, (cause, step) in falls.items():
        fall(sample, tmp_path, name, cause, step * per_step, seconds=step / 2.5)
    page.set_viewport_size({"width": 1366, "height": 650})
    show(page, tmp_path)
    assert texts(page, ".cause-title") == ["trip37.5 per 100", "slip0.13 per 100"]
    assert ("recorder's own" in page.inner_text("#causes-hint")) == (per_step > 1)
    assert texts(page, ".card-cause") == ["trip", "slip", "trip", "trip"]
    expect(page.locator(".card").first).to_be_in_viewport(ratio=1)
    bars = page.locator(".cause-plot").first.locator(".cause-bar")
    heights = [bar.bounding_box()["height"] for bar in bars.all()]
    assert [height / heights[-1] for height in heights] == pytest.approx([8, 4, 2, 1], 0.01)

    page.mouse.move(*middle_of(bars.nth(1)))
    assert (
        page.text_content("#cause-tip") == "40 per 10080 in 200 episodessteps 250 to 499 · 1 clip"
    )
    page.mouse.click(*middle_of(bars.nth(1)))
    expect_cards(page, "b")
    page.reload()
    expect(page.locator("#picked")).to_contain_text("250 to 499: 80 events in 200 ended episodes")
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
            ["trip320 events", "nan7 events, no episodes", "slip1 event"]
        )
        assert texts(page, "#legend .run") == ["all/a", "all/b", "all/c"]
        plots = page.locator(".cause-plot").all()
        assert [plot.locator(".cause-line").count() for plot in plots] == [2, 1, 2]
        plots[0].locator("svg").focus()
        press(page, "Home")
        assert texts(page, ".cause-rows > *") == [
            *("all/a", "80 per 100", "160 in 200"),
            *("all/b", "5 per 100", "10 in 200"),
        ]
        page.goto(f"{address}/#run=all/b")
        expect(page.locator(".cause-title")).to_have_text(["trip5 per 100"])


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
