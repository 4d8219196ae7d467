"""The page, when its server stops or stands still."""

import signal

import pytest
import torch

from tests.gallery.browser import expect, press, shown, until
from tests.gallery.kit import numbered, record, served, server
from tests.kit import slow
from torchrec_video import Encoding, Recorder


def test_a_clip_that_cannot_be_fetched_is_not_blamed(page, tmp_path):
    """As behind a proxy whose server is away."""
    record(tmp_path, 30)
    with served(tmp_path) as address:
        page.route("**/clips/*/poster*", lambda route: route.fulfill(status=502))
        page.route("**/clips/*?size=*", lambda route: route.fulfill(status=502))
        page.goto(address)
        expect(page.locator(".poster")).to_have_text("No connection")
        page.click(".card a")
        expect(page.locator(".message")).to_contain_text("no connection")
        page.unroute_all()
        until(page, lambda: shown(page) > [3])
        expect(page.locator(".message")).to_be_hidden()
        expect(page.locator(".poster img")).to_have_count(1)


@pytest.mark.parametrize("format", [slow("mp4"), slow("png")])
def test_a_long_clip_plays_on_when_the_server_is_back(page, tmp_path, format):
    count, side = (900, 384) if format == "mp4" else (60, 48)
    with Recorder(tmp_path, format=format, encoding=Encoding(crf=10, preset="ultrafast")) as job:
        for index in range(count):
            picture = numbered(index, side, side).clone()
            picture[16:] = torch.randint(256, picture[16:].shape)  # more than a browser reads ahead
            job.add(picture)
    with served(tmp_path) as address:
        page.goto(address)
        page.click(".card a")
        until(page, lambda: shown(page) > [0])
        press(page, "Home")
    page.locator("#position").fill(str(count // 2))
    press(page, "k")
    expect(page.locator("#player-connection")).to_contain_text("no connection")
    expect(page.locator(".message")).to_contain_text("no connection", timeout=60_000)
    with served(tmp_path, again=address):
        until(page, lambda: shown(page) > [count // 2 + 5])
        expect(page.locator(".message")).to_be_hidden()
        expect(page.locator("#player-connection")).to_be_empty()


@pytest.mark.slow
def test_a_suspended_server_is_noticed(page, run_folder):
    with server(run_folder) as (process, address, _):
        page.goto(address)
        expect(page.locator("#connection")).to_have_text("live")
        process.send_signal(signal.SIGSTOP)
        expect(page.locator("#connection")).to_contain_text("no connection")
        process.send_signal(signal.SIGCONT)
        expect(page.locator("#connection")).to_have_text("live")
