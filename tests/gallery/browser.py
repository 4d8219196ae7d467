"""What the tests in a browser share. Importing it skips them where Playwright is missing."""

import pytest

from tests.gallery.kit import BANDS, number_from

pytest.importorskip("uvicorn")
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

LEVELS = f"""() => [...document.querySelectorAll(".screen canvas")].map(canvas => {list(BANDS)}.map(
  band => canvas.getContext("2d").getImageData(band * canvas.width, 5, 1, 1).data[1]))"""


def shown(page):
    return [number_from(levels) for levels in page.evaluate(LEVELS)]


def until(page, condition):
    for _ in range(600):
        if condition():
            return
        page.wait_for_timeout(30)
    pytest.fail(f"The player shows {shown(page)} at {texts(page, '#clock')}.")


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def expect_cards(page, letters):
    expect(page.locator(".card .name")).to_have_text([f"{letter}.mp4" for letter in letters])


def texts(page, selector):
    nodes = f"[...document.querySelectorAll({selector!r})]"
    return page.evaluate(f"() => {nodes}.map(node => node.textContent)")
