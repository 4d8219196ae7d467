"""The gallery in Chromium. Any error in its script fails the test."""

import re
import shutil

import pytest

from tests.gallery.browser import expect, expect_cards, press, shown, until
from tests.gallery.kit import copy, numbered, record, served
from tests.kit import slow
from torchrec_video import Keep, Recorder


def test_cards_are_sorted_and_filtered_and_the_address_keeps_the_choice(page, run_folder):
    with served(run_folder) as address:
        page.goto(address)
        expect_cards(page, "dcba")
        expect(page.locator(".poster img")).to_have_count(4)
        facts = [" ".join(text.split()) for text in page.locator(".facts").all_inner_texts()]
        assert (
            f"step 200 return nan terminatedenv 0, episode 0 lr 0.1 · seed {2**63 - 1}" in facts[1]
        )
        assert "step 1,000 return -2 terminatedenv" in facts[2]
        expect(page.locator(".card-cause:visible")).to_have_text(["fell"])
        for text, letters in {
            "return < 6 step>=30": "ba",
            "step=1,000": "b",
            'level="ice rink"': "a",
            "level='Ice rink'": "a",
            "seed>5": "c",
            "RINK": "a",
            "lr=0.1 return!=5.5": "c",
            "event=none tag~vid": "ca",
            "step>": "dcba",
            "no such thing": "",
        }.items():
            page.fill("#search", text)
            expect_cards(page, letters)
        page.click("#clear-filters")
        page.fill("#search", "retrun<3")
        expect(page.locator("#search-problem")).to_contain_text(
            "no clip has a field", ignore_case=True
        )
        page.fill("#search", "step<999")
        page.select_option("#sort", "return")
        expect_cards(page, "dac")
        page.click("#order")
        expect_cards(page, "adc")
        page.select_option("#outcome", "terminated")
        page.reload()
        expect_cards(page, "ac")
        expect(page.locator("#count")).to_have_text("2 of 4 clips")


def test_a_point_of_the_chart_opens_its_clip_and_back_closes_it(page, run_folder):
    with served(run_folder) as address:
        page.goto(address)
        page.locator("#chart canvas").focus()
        press(page, "End")
        expect(page.locator("#tip")).to_contain_text("return -2 at step 1,000")
        ring = page.locator("#ring").bounding_box()
        press(page, "Home Enter")
        expect(page.locator("#playing")).to_have_text("run: d.mp4")
        page.go_back()
        expect(page.locator("#player")).to_be_hidden()
        page.mouse.click(ring["x"] + 8, ring["y"] + 8)
        expect(page.locator("#playing")).to_have_text("run: b.mp4")
        page.reload()
        expect(page.locator("#playing")).to_have_text("run: b.mp4")
        press(page, "n")
        expect(page.locator("#playing")).to_have_text("run: a.mp4")


@pytest.mark.parametrize("format", ["mp4", slow("webm"), "gif", "png"])
def test_a_clip_plays_steps_and_loops_by_keyboard(page, tmp_path, format):
    record(tmp_path, 30, (33, 47), event_at=21, fps=29.97, format=format)
    with served(tmp_path) as address:
        page.goto(address)
        expect(page.locator(".card")).to_have_count(1)
        press(page, "ArrowDown Enter")
        until(page, lambda: shown(page) >= [15])
        until(page, lambda: shown(page) < [15])
        steps = {
            "Home": 0,
            "ArrowRight": 1,
            "Shift+ArrowRight": 11,
            "ArrowLeft": 10,
            "End": 29,
            "e": 21,
        }
        for key, frame in steps.items():
            press(page, key)
            until(page, lambda frame=frame: shown(page) == [frame])
            expect(page.locator("#clock")).to_contain_text(f"frame {frame} / 29")
        expect(page.locator(".flag")).to_have_text("fell")
        expect(page.locator("#marks button")).to_have_attribute("style", re.compile("left: 72.4"))
        canvas = page.locator(".screen canvas")
        assert canvas.evaluate("canvas => [canvas.height, canvas.width]") == [33, 47]
        expect(canvas).to_have_css("image-rendering", "pixelated")
        press(page, "s l - Space")
        expect(canvas).to_have_css("image-rendering", "auto")
        expect(page.locator("#clock")).to_contain_text("frame 29")
        expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
        if format == "mp4":
            assert page.evaluate("document.querySelector('video').playbackRate") == 0.5
        press(page, "Escape")
        expect(page.locator(".card a")).to_be_focused()


def test_clips_of_other_folders_rates_and_lengths_play_in_step(page, tmp_path):
    record(tmp_path / "a", 61, fps=20)
    record(tmp_path / "b", 31, (20, 90), fps=10)
    record(tmp_path / "b", 6, fps=5, format="png")
    with served(tmp_path / "a", tmp_path / "b") as address:
        page.goto(f"{address}#order=up")
        expect(page.locator(".card")).to_have_count(3)
        press(page, "ArrowDown x ArrowRight x ArrowRight Space c")
        expect(page.locator(".pane")).to_have_count(3)
        gaps = []

        def has_played():
            fast, slow, short = shown(page)
            gaps.append(abs(fast / 20 - slow / 10))
            return fast >= 40 and short == 5

        until(page, has_played)
        assert sorted(gaps)[len(gaps) // 2] <= 0.2
        press(page, "Home Shift+ArrowRight ArrowRight ArrowRight ArrowRight")
        until(page, lambda: shown(page) == [13, 6, 3])


@pytest.mark.parametrize("format", ["mp4", *map(slow, ["webm", "gif", "png"])])
def test_a_running_job_answers_the_button_and_its_clip_is_watched_as_it_grows(
    page, tmp_path, format
):
    options = {"episode_trigger": False, "video_length": 4000, "fps": 20, "format": format}
    with served(tmp_path) as address, Recorder(tmp_path, **options) as job:
        page.goto(address)
        expect(page.locator("#empty")).to_contain_text("Recorder(to=)")
        numbers = iter(range(4000))

        def steps_to(condition):
            until(page, lambda: [job.add(numbered(next(numbers))) for _ in "12"] and condition())

        job.add(numbered(0))
        page.click("#record")
        steps_to(lambda: page.locator(".badge.recording").count())
        page.click(".card a")
        page.select_option("#speed", "8")
        expect(page.locator(".flag")).to_have_text("waiting for frames")
        later = next(numbers)
        steps_to(lambda: shown(page) > [later])
        job.add(numbered(4095))
        (clip,) = job.dump("renamed")
        page.uncheck("#loop")
        expect(page.locator(".pane .badge")).to_have_text("cut short")
        expect(page.locator("#clock")).to_contain_text(f"/ {clip.num_frames - 1} ")
        press(page, "End")
        until(page, lambda: shown(page) == [4095])


def test_a_frame_that_was_missing_when_it_was_fetched_ahead_is_fetched_again(page, tmp_path):
    """As while a dump renames the clip."""
    record(tmp_path, 12, format="png")
    with served(tmp_path) as address:
        page.route("**/00000007.png", lambda route: route.fulfill(status=404), times=1)
        page.goto(address)
        page.click(".card a")
        page.uncheck("#loop")
        until(page, lambda: shown(page) > [0])
        press(page, "Home" + " ArrowRight" * 7)
        until(page, lambda: shown(page) == [7])


def test_a_clip_that_cannot_play_says_so_while_it_still_grows(page, tmp_path, sample):
    growing = copy(sample, tmp_path, "a", writing=True, complete=False, info={"run": 3})
    growing.unlink()
    growing.write_text("no video")
    with served(tmp_path) as address, growing.open("ab", buffering=0) as file:
        page.goto(f"{address}#filter=run%3D3")
        page.click(".card a")
        until(page, lambda: file.write(b"more") and page.is_visible(".message"))
        expect(page.locator(".message")).to_contain_text("cannot be played here")


def test_clips_come_and_go_under_keep_and_the_page_keeps_its_place(page, tmp_path, sample):
    for index in range(1000):
        copy(sample, tmp_path, f"old{index}", created_ns=index * 10**6)
    with (
        served(tmp_path) as address,
        Recorder(tmp_path, per_episode=True, keep=Keep(last=9)) as job,
    ):

        def episodes(count):
            for _ in range(count):
                job.add(numbered(0))
                job.add(numbered(1), reward=1.0, terminated=True)
            job.dump()

        page.goto(address)
        expect(page.locator("#count")).to_have_text("1,000 clips")
        press(page, "ArrowDown End PageUp PageUp")
        card = page.locator(".card:focus-within")
        name, top = card.locator(".name").inner_text(), card.bounding_box()["y"]
        episodes(3)  # less than a row
        expect(page.locator("#count")).to_have_text("1,003 clips")
        episodes(5)
        expect(page.locator("#count")).to_have_text("1,008 clips")
        assert (card.locator(".name").inner_text(), card.bounding_box()["y"]) == (name, top)
        assert page.locator(".card").count() < 40
        press(page, "Home Enter")
        expect(page.locator("#playing")).to_contain_text("ep7")
        episodes(12)
        expect(page.locator(".flag")).to_have_text("deleted")
        expect(page.locator("#count")).to_have_text("1,009 clips")
    expect(page.locator("#connection")).to_contain_text("no connection")


@pytest.mark.parametrize("mode", ["served", "exported"])
def test_users_text_stays_text_and_a_broken_clip_says_what_to_do(page, cli, tmp_path, sample, mode):
    text = '</script><img src=x onerror="document.title=1">{style}'
    info = {text: text, "__proto__": 1}
    copy(sample, tmp_path / "<b>run", "a #1?%20", tag=text, event=text, event_frame=0, info=info)
    broken = copy(sample, tmp_path, "broken", created_ns=0)
    broken.unlink()
    broken.write_text("no video")
    with served(tmp_path) as address:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        base = address if mode == "served" else f"file://{tmp_path}"
        page.goto(base if mode == "served" else f"file://{cli('export', tmp_path).strip()}")
        expect(page.locator(".card .info").first).to_have_text(f"{text} {text} · __proto__ 1")
        expect(page.locator(".poster")).to_have_text(["", "No preview"])
        page.select_option("#tag", text)
        page.click(".card a")
        expect(page.locator(".pane .badge.event")).to_have_text(text)
        expect(page.locator("#clock")).to_contain_text("/ 9")
        page.goto(page.url.split("#")[0] + "#tag=video")
        page.click(".card a")
        expect(page.locator(".message")).to_contain_text("cannot be played here")
        assert page.title() != "1"
        own = base.partition("?")[0]
        assert [url for url in requests if not url.startswith((own, "data:"))] == []


def test_an_exported_folder_plays_from_disk_after_it_has_moved(page, cli, tmp_path):
    for format in ("mp4", "png", "gif"):
        record(tmp_path / "old", 20, tag="a/b", format=format)
    cli("export", tmp_path / "old")
    page.goto(
        (shutil.move(tmp_path / "old", tmp_path / "new") / "index.html").as_uri() + "#order=up"
    )
    expect(page.locator(".poster canvas")).to_have_count(3)
    expect(page.locator("#record")).to_be_hidden()
    press(page, "ArrowDown Enter")
    until(page, lambda: page.evaluate("document.querySelector('video')?.currentTime > 0.3"))
    press(page, "n")
    until(page, lambda: re.match(r"frame 1\d", page.inner_text("#clock")))
    press(page, "n")
    until(page, lambda: page.evaluate("document.querySelector('.screen img').naturalWidth") == 48)


def test_it_fits_a_phone_and_follows_light_and_dark(page, run_folder):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    with served(run_folder) as address:
        page.goto(address)
        expect(page.locator("html")).to_have_css("background-color", "rgb(17, 19, 23)")
        expect(page.locator(".card")).to_have_count(4)
        numbers = page.locator(".numbers > *")
        assert numbers.evaluate_all("all => all.every(n => n.scrollWidth <= n.clientWidth)")
        page.click("#theme")
        page.reload()
        expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
        page.click(".card a")
        expect(page.locator("#sharp")).to_be_in_viewport(ratio=1)
        widths = (
            "[document.documentElement, document.querySelector('#player')].map(n => n.scrollWidth)"
        )
        assert max(page.evaluate(widths)) <= 360
