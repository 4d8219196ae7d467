"""The main things that the gallery does, in Firefox."""

import numpy as np
import pytest

from tests.gallery.browser import press, shown, texts, until
from tests.gallery.firefox import FIREFOX, firefox
from tests.gallery.kit import add_numbers, number_in, record, served
from tests.gallery.plots import LABELS, TERMS, robot
from tests.kit import decode, slow

pytest.importorskip("websockets", "15")
pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(FIREFOX is None, reason="needs Firefox on the PATH"),
]


@pytest.fixture(scope="module")
def page():
    with firefox() as page:
        yield page
        assert page.errors == []


def open_first(page, address):
    page.goto(address)
    until(page, lambda: texts(page, ".poster > *"))
    press(page, "ArrowDown Enter")


@pytest.mark.parametrize("format", ["mp4", *map(slow, ["webm", "gif", "png"])])
def test_a_clip_plays_and_steps_with_its_plots(page, cli, tmp_path, format):
    clip = record(tmp_path, 30, (33, 47), event_at=21, fps=29.97, format=format)
    add_numbers(clip.path, {"speed": np.arange(30) / 4})
    with served(tmp_path) as address:
        open_first(page, address)
        until(page, lambda: shown(page) >= [15])
        for key, frame in {"Home": 0, "Shift+ArrowRight": 10, "End": 29, "e": 21}.items():
            press(page, key)
            until(page, lambda frame=frame: shown(page) == [frame])
        until(page, lambda: texts(page, ".value") == ["5.25", "1", "22"])  # before the next paint
        box = page.evaluate("() => document.querySelector('.over').getBoundingClientRect()")
        page.mouse.click(box["x"] + box["width"] * 7.5 / 30, box["y"] + 20)
        until(page, lambda: shown(page) == [7])
    if format == "mp4":
        open_first(page, f"file://{cli('export', tmp_path).strip()}")
        until(page, lambda: texts(page, ".value")[:1] > ["1"])


def test_every_frame_of_an_mp4_with_several_fragments_is_the_one_of_its_numbers(
    page, cli, tmp_path
):
    record(tmp_path, 70, fps=30)
    with served(tmp_path) as address:
        open_first(page, address)
        until(page, lambda: shown(page) >= [3])
        press(page, "Home")
        for frame in range(70):
            until(page, lambda frame=frame: texts(page, "#clock")[0].startswith(f"frame {frame} "))
            until(page, lambda frame=frame: shown(page) == [frame])
            press(page, "ArrowRight")
    cli("export", tmp_path)
    (copy,) = tmp_path.glob("index_numbers/*.m4v")
    assert b"moof" not in copy.read_bytes()
    assert [number_in(x) for x in decode(copy)] == list(range(70))


def test_a_robots_terms_are_sorted_beside_the_video_and_escape_leaves_the_box_first(page, tmp_path):
    add_numbers(record(tmp_path).path, robot(), labels=LABELS)
    with served(tmp_path) as address:
        open_first(page, address)
        until(page, lambda: texts(page, "#clock") > [""] and texts(page, ".label"))
        press(page, "Home ArrowRight z")
        until(page, lambda: texts(page, ".label")[13] == TERMS[1])
        assert texts(page, "#ruler .tick") == ["0", "1", "2", "3", "4"]
        screen, box = (
            page.evaluate(f"() => document.querySelector('{x}').getBoundingClientRect()")
            for x in (".screen", ".heat input")
        )
        assert screen["right"] < box["left"]
        page.mouse.click(box["x"] + 5, box["y"] + 5)
        press(page, "c a l f Escape")
        until(page, lambda: texts(page, ".plot .count")[1] == "4 of 12")
        assert page.evaluate("() => [player.open, document.activeElement.id]") == [True, "player"]


@pytest.mark.slow
def test_clips_are_filtered_and_play_in_step(page, tmp_path):
    for frames, fps, reward in [(61, 20, 1), (31, 10, 1), (5, 10, -1)]:
        record(tmp_path, frames, fps=fps, reward=reward, format="webm")  # whose times are exact
    with served(tmp_path) as address:
        page.goto(f"{address}#order=up&filter=return>0")
        until(page, lambda: texts(page, "#count") == ["2 of 3 clips"])
        press(page, "ArrowDown x ArrowRight x c")
        until(page, lambda: min(shown(page), default=0) > 2)
        press(page, "Home Shift+ArrowRight")
        until(page, lambda: shown(page) == [10, 5])
        assert texts(page, "#playing") == ["2 clips in step"]


@pytest.mark.slow
def test_a_large_gif_seeks_back_to_frames_that_it_has_shown(page, tmp_path):
    record(tmp_path, 1000, (240, 240), format="gif", fps=25)
    with served(tmp_path) as address:
        open_first(page, address)
        until(page, lambda: shown(page) > [0])
        for frame in (999, 300, 5, 700, 999, 5, 6, 5, 999, 0):
            page.evaluate(f"() => {{ position.value = {frame}; position.oninput(); }}")
            until(page, lambda frame=frame: shown(page) == [frame])
        assert texts(page, ".message") == [""]
