"""What the cards, the chart and the player say and do in less usual cases."""

import io

import pytest
import torch
from PIL import Image

from tests.gallery.browser import expect, expect_cards, press, until
from tests.gallery.kit import copy, numbered, served
from torchrec_video import Encoding, Recorder

IS_WHOLE = "all => all.length > 0 && all.every(node => node.scrollWidth <= node.clientWidth)"


def exported(cli, folder):
    return f"file://{cli('export', folder).strip()}"


@pytest.mark.slow
def test_a_lossless_mp4_has_true_colours_also_in_an_exported_page(page, cli, tmp_path):
    with Recorder(tmp_path, encoding=Encoding(lossless=True)) as recorder:
        for _ in range(5):
            recorder.add(torch.tensor([200, 100, 30], dtype=torch.uint8).expand(33, 47, 3))
    corner = "canvas => [...canvas.getContext('2d').getImageData(46, 32, 1, 1).data]"
    with served(tmp_path) as address:
        page.goto(address)
        page.click(".card a")
        until(page, lambda: page.locator(".screen canvas").evaluate(corner) == [200, 100, 30, 255])
    page.goto(exported(cli, tmp_path))
    expect(page.locator(".poster canvas")).to_have_count(1)
    page.click(".card a")

    def middle():  # on file://, no script may read a video's pixels
        picture = Image.open(io.BytesIO(page.locator(".screen").screenshot())).convert("RGB")
        return picture.getpixel((picture.width // 2, picture.height // 2))

    until(page, lambda: middle() == (200, 100, 30))


def test_cards_show_long_numbers_their_run_and_the_sorted_value(page, cli, tmp_path, sample):
    info = {f"a_long_name_{n}": n for n in range(9)}
    for seed in range(10):
        run = tmp_path / f"ppo_humanoid_walk_learning_rate_3e-4_batch_4096_seed_{seed}_final"
        copy(sample, run, "a", step=2_500_000, episode_return=11_250, info=info | {"speed": seed})
    copy(sample, run, "none", episode_return=None, created_ns=0, tag="plain")
    page.goto(exported(cli, tmp_path) + "#sort=info.speed&tag=video")
    expect(page.locator(".numbers").first).to_have_text("step 2,500,000return 11,250")
    for selector in (".numbers > *", ".card .run", "#legend .run"):
        assert page.locator(selector).evaluate_all(IS_WHOLE), selector
    expect(page.locator("#legend .run")).to_have_text([f"…seed_{seed}…" for seed in range(10)])
    dots = page.locator("#legend .dot").evaluate_all("all => all.map(dot => dot.style.background)")
    assert len(set(dots)) == 10
    expect(page.locator(".card .run").first).to_have_text("…seed_9…")
    expect(page.locator(".info > :first-child").first).to_have_text("speed 9")
    page.click(".card a")
    expect(page.locator(".last-info")).to_contain_text("At the clip's last step: a_long_name_0 0")
    press(page, "Escape")
    page.wait_for_url(lambda url: "open=" not in url)
    page.select_option("#tag", "plain")
    page.select_option("#sort", "return")
    expect(page.locator("#search-problem")).to_contain_text("None of these clips has a value")


def test_many_clips_mark_a_return_so_far_and_keep_their_place(page, cli, tmp_path, sample):
    for index in range(700):
        copy(sample, tmp_path, f"c{index}", created_ns=index * 10**6, step=0, episode_return=0)
    copy(sample, tmp_path, "fall", step=9, episode_return=4.3, terminated=False, event="fell")
    copy(sample, tmp_path, "top", step=20, episode_return=10, created_ns=1)
    page.goto(exported(cli, tmp_path))
    expect(page.locator(".numbers").first).to_have_text("step 9return 4.3 so far")
    page.locator("#chart canvas").focus()
    press(page, "End ArrowLeft")
    opacities = """canvas => {
      const ring = document.querySelector("#ring").style;
      const [x, y] = [parseFloat(ring.left) - canvas.offsetLeft, parseFloat(ring.top) - canvas.offsetTop];
      return [0, 2].map(right => canvas.getContext("2d").getImageData(Math.round(x) + right, Math.round(y), 1, 1).data[3] > 100);
    }"""  # noqa: E501
    assert page.locator("#chart canvas").evaluate(opacities) == [False, True]

    def is_in_place():
        return page.evaluate("scrollY") == 9000

    page.evaluate("scrollTo(0, 9000)")
    page.reload()
    until(page, is_in_place)
    page.goto("about:blank")
    page.go_back()
    until(page, is_in_place)


@pytest.mark.slow
def test_a_link_opens_when_the_parent_is_served_and_a_link_out_is_named(page, tmp_path, sample):
    copy(sample, tmp_path / "all" / "run", "a")
    outside = copy(sample, tmp_path / "all" / "run", "b", created_ns=0)
    outside.unlink()
    outside.symlink_to(sample.path)
    with served(tmp_path / "all" / "run") as address:
        page.goto(f"{address}#run=run")
        page.click(".card a")
        link = page.url.split("#")[1]
    with served(tmp_path / "all") as address:
        page.goto(f"{address}#{link}")
        expect(page.locator("#playing")).to_have_text("all/run: a.mp4")
        expect_cards(page, "ab")
        press(page, "n")
        expect(page.locator(".message")).to_contain_text("a link that leads out")


@pytest.mark.slow
def test_double_clicks_space_and_the_neighbours_of_a_deleted_clip(page, run_folder):
    with served(run_folder) as address:
        page.goto(address)
        for x in (4, 100):  # beside the player, and on it
            page.locator(".card a").first.dblclick(position={"x": x - 3, "y": 60}, delay=30)
            expect(page.locator("#play")).to_have_attribute("aria-label", "Pause")
            expect(page.locator("#player")).to_be_visible()
            press(page, "Escape")
            page.wait_for_url(lambda url: "open=" not in url)
        page.locator(".card a").nth(1).click()
        expect(page.locator("#play")).to_have_attribute("aria-label", "Pause")
        page.focus("#speed")
        page.select_option("#speed", "0.5")
        press(page, "Space")
        expect(page.locator("#play")).to_have_attribute("aria-label", "Play")
        (run_folder / "c.json").unlink()
        expect(page.locator(".flag")).to_have_text("deleted")
        expect(page.locator("#previous")).to_be_enabled()
        page.click("#next")
        expect(page.locator("#playing")).to_have_text("run: b.mp4")


@pytest.mark.slow
def test_record_now_says_why_no_clip_came_and_where_one_went(page, run_folder):
    with served(run_folder) as address:
        page.goto(f"{address}#filter=event%3Dfell")
        page.click("#record")
        for reason in ("a finished run never does", "only once it has a clip"):
            expect(page.locator("#request")).to_contain_text(reason)
        with Recorder(run_folder, episode_trigger=False, video_length=3) as job:
            job.add(numbered(0))
            page.click("#record")
            until(page, lambda: job.add(numbered(1)) or job.dump())
        expect(page.locator("#request")).to_contain_text("The filter hides it.")
        page.get_by_text("Open it").click()
        expect(page.locator("#playing")).to_contain_text("video_000")
