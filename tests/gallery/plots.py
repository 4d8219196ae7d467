"""Finding things among the player's plots."""

import csv
import json
import re

import numpy as np

from tests.gallery.browser import expect, press
from tests.gallery.kit import ask

TERMS = [f"term_{letter}" for letter in "abcdefghijklmn"]
JOINTS = [f"{leg}_{x}" for leg in ("FR", "RR", "FL", "RL") for x in ("hip", "thigh", "calf")]
LABELS = {"action": JOINTS, "terms/contact/feet": ["FR", "RR", "FL", "RL"]}


def robot(frames=10):
    """The arrays of a quadruped's clip. On frame `n`, term `n` is the lowest."""
    rows = np.arange(frames, dtype=np.float32)
    arrays = {"action": rows[:, None] + np.arange(12, dtype=np.float32) / 4}
    for index, name in enumerate(TERMS):
        arrays[f"terms/reward/{name}"] = (index - rows) % len(TERMS) - 3
    arrays["terms/termination/upright"] = rows < 0
    arrays["terms/termination/fell"] = rows == frames - 1
    arrays["terms/contact/feet"] = np.zeros((frames, 4, 3), np.float32)
    arrays["state/qpos"] = np.zeros((frames, 19), np.float32)
    return arrays


def link(address, *files):
    """The address of the player with these clips."""
    ids = {clip["file"]: clip["id"] for clip in json.loads(ask(address, "/clips").body)["clips"]}
    return f"{address}#open={'+'.join(ids[file] for file in files)}"


def open_paused(page, address):
    page.goto(address)
    expect(page.locator(".value").first).not_to_be_empty()
    expect(page.locator("#clock")).to_contain_text("frame")
    press(page, "Home")


def plot(page, name):
    return page.locator(".plot", has=page.locator("h3").get_by_text(name, exact=True))


def values(page, name):
    return plot(page, name).locator(".value")


def labels(page, name):
    return plot(page, name).locator(".label")


def tick(page, name):
    page.click("#plot-menu summary")
    page.locator("#entries").get_by_label(name, exact=True).click()
    press(page, "Escape")


def share(mark):
    return float(re.search(r"translateX\(([\d.]+)%", mark.get_attribute("style"))[1])


def download(page):
    with page.expect_download() as started:
        page.click(".csv")
    with open(started.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))
