"""Reading a robot's clip in the player: mappings, labels, choosing, zooming and the layout."""

import numpy as np
import pytest

from tests.gallery.browser import expect, press, texts, until
from tests.gallery.kit import add_numbers, copy, record, served
from tests.gallery.plots import (
    JOINTS,
    LABELS,
    TERMS,
    download,
    labels,
    link,
    open_paused,
    plot,
    robot,
    tick,
    values,
)

# Canvases keep no text, so what is written on each is noted.
NOTE_TICKS = """{
  const { fillText, clearRect } = CanvasRenderingContext2D.prototype;
  CanvasRenderingContext2D.prototype.clearRect = function (...box) {
    this.canvas.ticks = [];
    clearRect.apply(this, box);
  };
  CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
    this.canvas.ticks?.push(text);
    fillText.call(this, text, ...place);
  };
}"""
EVENT_LABEL_IS_WHOLE = """() => {
  const label = document.querySelector("#ruler .mark span"), box = label.getBoundingClientRect();
  const { left, right } = ruler.getBoundingClientRect();
  return left <= box.left && box.right <= right && label.scrollWidth <= label.clientWidth;
}"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots") / "all"
    clip = record(folder.with_name("source"), 100, (48, 64))
    rows = np.arange(100.0)
    fall = {"event": "ended", "cause": "fell_over", "event_frame": 99}
    for run in ("one", "two"):
        add_numbers(copy(clip, folder / run, "fall", **fall), robot(100), labels=LABELS)
    odd = {"obs": np.tile(np.arange(48.0), (100, 1)), "close": 1000 + rows * 6e-4}
    odd |= {"huge": (rows * 1e35).astype("f4"), "tiny": (rows + 1) * 1e-30}
    odd |= {f"reward_{name}": rows * 0 + n for n, name in enumerate(["ctrl", "run", "alive"])}
    odd["obs"][60, 40] = np.nan
    add_numbers(copy(clip, folder, "odd"), odd, labels="damaged")
    speed = {"speed": np.tile(np.arange(4.0), (100, 1))}
    for age, (name, replay) in enumerate({"row": {"layout": "horizontal"}, "grid": None}.items()):
        path = copy(clip, folder, name, created_ns=age * 10**6, replay=replay)
        grid = None if replay else {"columns": 2, "gap": 0}
        add_numbers(path, speed, lead=(100, 4), envs=[0, 1, 2, 3], grid=grid)
    with served(folder) as address:
        yield address


def test_a_mapping_is_one_plot_with_a_sorted_legend_and_elements_have_labels(page, address):
    open_paused(page, link(address, "one/fall.mp4"))
    names = ["terms/reward", "action", "terms/termination", "terms/contact/feet"]
    expect(page.locator(".plot h3")).to_have_text([*names, "reward", "return"])
    expect(labels(page, "terms/reward")).to_have_text(TERMS[::-1])
    press(page, "Shift+ArrowRight Shift+ArrowRight")
    expect(labels(page, "terms/reward").last).to_have_text(TERMS[20 % 14])
    expect(values(page, "terms/reward")).to_have_text([str(n) for n in range(10, -4, -1)])
    press(page, "End")
    expect(labels(page, "terms/termination")).to_have_text(["fell", "upright"])
    expect(labels(page, "action")).to_have_text(JOINTS)
    expect(labels(page, "terms/contact/feet").nth(5)).to_have_text("RR[2]")
    strip, rows = (plot(page, "action").locator(x).bounding_box() for x in (".over", ".readout"))
    assert (strip["y"], strip["height"]) == (rows["y"], 12 * 15)
    head = download(page)[0]
    assert (head[9], head[13]) == ("action[FL_calf]", "terms/reward/term_a")
    assert "terms/contact/feet[RR][2]" in head

    expect(page.locator("#plot-count")).to_have_text("6 of 10 plots")
    tick(page, "terms/")
    expect(page.locator(".plot h3")).to_have_text(["action", "reward", "return"])
    expect(page.locator("#plot-count")).to_have_text("3 of 10 plots")
    tick(page, "terms/reward")
    page.click("#plot-menu summary")
    expect(page.get_by_label("terms/", exact=True)).to_have_js_property("indeterminate", True)


def test_two_runs_share_a_mappings_plot_and_their_downloads_have_two_names(page, address):
    open_paused(page, link(address, "one/fall.mp4", "two/fall.mp4"))
    expect(labels(page, "terms/reward")).to_have_text(TERMS[::-1] * 2)
    for index, run in enumerate(["one", "two"]):
        with page.expect_download() as started:
            page.locator(".csv").nth(index).click()
        assert started.value.suggested_filename == f"all_{run}_fall.csv"
        video = page.locator("figcaption a").nth(index)
        expect(video).to_have_attribute("download", f"all_{run}_fall.mp4")


def test_the_video_is_large_beside_its_plots_on_a_laptop_and_a_phone(page, address):
    open_paused(page, link(address, "one/fall.mp4"))
    sizes = {(1366, 768): 440, (1366, 650): 420, (844, 390): 260, (360, 700): 200}
    for (width, height), least in sizes.items():
        page.set_viewport_size({"width": width, "height": height})
        screen = page.locator(".screen").bounding_box()
        assert min(screen["height"], screen["width"] * 3 / 4) >= least
        assert page.locator("#plots").bounding_box()["height"] >= 240
        whole = [page.locator(x) for x in ("#sharp", "#close", ".csv", "#below")]
        whole += [plot(page, "terms/reward"), plot(page, "action")][: 1 + (width > 1000)]
        for node in whole:
            expect(node).to_be_in_viewport(ratio=1)
        assert page.evaluate(EVENT_LABEL_IS_WHOLE)


def test_the_box_takes_pythons_indices_and_names_and_gives_hints(page, address):
    open_paused(page, link(address, "odd.mp4"))
    box, hint = (plot(page, "obs").locator(x) for x in ("input", ".hint"))
    for text, columns in {
        "-1": [47],
        "3:7": [3, 4, 5, 6],
        "[-2:], :1": [0, 46, 47],
        "::20": [0, 20, 40],
        "2:0:-1": [1, 2],
        "0 - 2 46-60": [0, 1, 2, 46, 47],
    }.items():
        box.fill(text)
        expect(labels(page, "obs")).to_have_text([f"[{column}]" for column in columns])
        expect(plot(page, "obs").locator(".count")).to_have_text(f"{len(columns)} of 48")
        expect(hint).to_be_hidden()
    for text in ("48", "-49", "7:3", "::0", "knee"):
        box.fill(text)
        expect(hint).to_contain_text(f'Nothing is "{text}". Give 0 to 47')
    plot(page, "reward_*").locator("input").fill("RUN, ali")
    expect(labels(page, "reward_*")).to_have_text(["alive", "run"])

    # The first NaN's row shows, whatever the box says.
    for text in ("0:3", ""):
        box.fill(text)
        page.get_by_text("First nan: obs[40], frame 60").click()
        expect(plot(page, "obs").locator(".pinned")).to_have_text("[40]nan")
        expect(plot(page, "obs").locator(".pinned")).to_be_in_viewport(ratio=1)


def test_ticks_are_distinct_at_any_size(page, address):
    page.add_init_script(NOTE_TICKS)
    open_paused(page, link(address, "odd.mp4"))
    for name, (low, high) in {
        "close": (1000, 1000.07),
        "huge": (0, 2e37),
        "tiny": (0, 2e-28),
    }.items():
        canvas = plot(page, name).locator("canvas")
        until(page, lambda canvas=canvas: canvas.evaluate("canvas => canvas.ticks?.length"))
        ticks = [float(x.replace(",", "")) for x in canvas.evaluate("canvas => canvas.ticks")]
        assert len(set(ticks)) == len(ticks) >= 2
        assert low <= min(ticks) < max(ticks) <= high


def test_keys_alone_zoom_and_scroll_and_the_view_follows_the_cursor(page, address):
    open_paused(page, link(address, "one/fall.mp4"))

    def ruler():
        return [int(text) for text in texts(page, "#ruler .tick")]

    press(page, "z z z")
    assert max(ruler()) <= 12
    press(page, "l Space")
    until(page, lambda: min(ruler()) > 12)
    press(page, "End")
    until(page, lambda: min(ruler()) >= 87)
    expect(page.locator(".playhead").first).to_be_visible()
    press(page, "x")
    assert 70 <= min(ruler()) < 87
    press(page, "a")
    assert min(ruler()) == 0
    press(page, "PageDown PageDown")
    expect(plot(page, "return")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#below")).to_be_hidden()

    plot(page, "action").locator("input").focus()
    press(page, "Escape")
    expect(page.locator("#player")).to_be_focused()
    page.locator("#plot-menu summary").focus()
    press(page, "Space")
    expect(page.locator("#entries")).to_be_visible()
    press(page, "Escape")
    expect(page.locator("#entries")).to_be_hidden()
    expect(page.locator("#player")).to_be_visible()
    press(page, "Escape")
    expect(page.locator("#player")).to_be_hidden()


def test_a_finger_alone_seeks_zooms_and_scrolls(browser, address):
    with browser.new_page(viewport={"width": 390, "height": 750}, has_touch=True) as page:
        open_paused(page, link(address, "one/fall.mp4"))
        box = plot(page, "terms/reward").locator(".over").bounding_box()
        touch = page.context.new_cdp_session(page)

        def swipe(*shares):
            for index, (across, down) in enumerate(shares):
                x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
                kind = "touchMove" if index else "touchStart"
                touch.send(
                    "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]}
                )
            touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        swipe((0.305, 0.5))
        expect(page.locator("#clock")).to_contain_text("frame 30 /")
        swipe((0.505, 0.5), (0.7, 0.5), (0.8, 0.5))
        expect(page.locator("#clock")).to_contain_text("frame 50 /")
        expect(page.locator("#ruler .tick").first).to_have_text("50")
        for _ in range(3):  # Chromium takes a tap just after a swipe as the end of its fling
            if page.locator("#ruler .tick").first.inner_text() == "50":
                page.tap("#whole")
                page.wait_for_timeout(500)
        expect(page.locator("#ruler .tick").first).to_have_text("0")
        swipe((0.5, 0.9), (0.5, 0.5), (0.5, 0.1))
        until(page, lambda: page.locator("#plots").evaluate("plots => plots.scrollTop") > 50)
        expect(page.locator("#clock")).to_contain_text("frame 50 /")


def test_the_chosen_env_outlasts_the_clip_and_its_tile_is_marked(page, address):
    def tile():
        """Its left, top, width and height, as shares of the picture."""
        screen, box = (page.locator(x).bounding_box() for x in (".screen", ".tile"))
        width, height = screen["width"], screen["width"] * 3 / 4
        left, top = box["x"] - screen["x"], box["y"] - screen["y"] - (screen["height"] - height) / 2
        shares = left / width, top / height, box["width"] / width, box["height"] / height
        return pytest.approx(shares, abs=0.01)

    open_paused(page, link(address, "grid.mp4"))
    page.get_by_label("Env", exact=True).select_option("env 2")
    assert tile() == (0, 0.5, 0.5, 0.5)
    page.click("#next")
    expect(page.locator("#playing")).to_contain_text("row.mp4")
    expect(values(page, "speed")).to_have_text(["2"])
    expect(page.get_by_label("Env", exact=True)).to_have_value("env 2")
    assert tile() == (0.5, 0, 0.25, 1)
