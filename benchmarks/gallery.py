"""The command line and the gallery, on a small folder and on a large one."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.measure import Row
from torchrec_video import Keep, Recorder
from torchrec_video.bench.timing import interleave

COMMAND = [sys.executable, "-m", "torchrec_video"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SCROLL = """async (frames) => {
  const times = [];
  while (times.length <= frames) {
    times.push(await new Promise(requestAnimationFrame));
    scrollBy(0, times.length % 240 < 120 ? 40 : -40);
  }
  return times.slice(1).map((time, index) => time - times[index]);
}"""

PLAY = """async (frames) => {
  const times = [];
  while (times.length <= frames) times.push(await new Promise(requestAnimationFrame));
  return times.slice(1).map((time, index) => time - times[index]);
}"""
# Each of the four plots has its values, and the browser has painted them.
PLOTTED = """async () => {
  const began = performance.now(), frame = () => new Promise(requestAnimationFrame);
  document.querySelector(".card a").click();
  const isReady = () => document.querySelectorAll(".plot:has(.value:not(:empty))").length === 4;
  while (!isReady() || !document.querySelector("#clock").textContent) await frame();
  await frame();
  return (performance.now() - began) / 1000;
}"""


def add_episode(recorder: Recorder) -> None:
    picture = torch.rand(3, 8, 8).repeat_interleave(16, 1).repeat_interleave(16, 2)
    recorder.add(picture)
    for step in range(1, 21):
        recorder.add(picture.roll(step, 2), reward=1.0, terminated=step == 20)


def fill(folder: Path, count: int) -> None:
    """One real clip under many names, each with a sidecar of its own."""
    with Recorder(folder, per_episode=True, info={"lr": lambda: 3e-4}) as recorder:
        add_episode(recorder)
        (clip,) = recorder.dump()
    fields = json.loads(clip.path.with_suffix(".json").read_text())
    for number, noise in enumerate(torch.randn(count - 1).tolist(), 1):
        path = folder / f"video_{number:06d}.mp4"
        os.link(clip.path, path)
        own = {"path": path.name, "step": 100 * number, "episode_return": number**0.5 + 9 * noise}
        path.with_suffix(".json").write_text(json.dumps(fields | own, indent=2))


@contextlib.contextmanager
def job(folder: Path) -> Iterator[None]:
    """Adds and deletes about four clips a second."""
    stop = threading.Event()

    def work() -> None:
        with Recorder(folder, "job", per_episode=True, keep=Keep(last=3)) as recorder:
            while not stop.wait(0.25):
                add_episode(recorder)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def look(folder: Path, browser: Any, frames: int) -> Row:
    began = time.perf_counter()
    listed = subprocess.check_output([*COMMAND, "list", folder], text=True)
    row = {"list s": time.perf_counter() - began}
    assert "video_000001.mp4" in listed
    began = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "serve", folder, "--port=0"], stdout=subprocess.PIPE
    ) as server:
        try:
            assert server.stdout is not None
            address = re.findall(r"http://\S+", server.stdout.readline().decode())[0]
            row["serve starts s"] = time.perf_counter() - began
            with job(folder), browser.new_page(viewport={"width": 1360, "height": 900}) as page:
                began = time.perf_counter()
                page.goto(address)
                page.wait_for_function("() => document.querySelector('.card')")
                row["cards s"] = time.perf_counter() - began
                page.wait_for_function("() => document.querySelectorAll('.poster img').length > 9")
                row["ten posters s"] = time.perf_counter() - began
                gaps = page.evaluate(SCROLL, frames)
        finally:
            server.terminate()
    late = sum(gap > 1.5 * 1000 / 60 for gap in gaps)
    return row | {"scroll frames/s": 1000 / statistics.mean(gaps), "late %": 100 * late / frames}


def fill_with_numbers(folder: Path, frames: int) -> None:
    """One long clip with 350 numbers a frame: 6 as lines, 339 as a heat strip, and the usual 5."""
    picture = torch.rand(3, 8, 8).repeat_interleave(16, 1).repeat_interleave(16, 2)
    with Recorder(folder) as recorder:
        for step in range(frames):
            recorder.add(picture.roll(step, 2))
        (clip,) = recorder.dump()
    noise = np.random.default_rng(0).standard_normal((frames, 346), np.float32)
    arrays = {"action": noise[:, :6], "observation": noise[:, 6:345].cumsum(0)}
    arrays |= {"reward": noise[:, 345], "return": noise[:, 345].cumsum()}
    arrays |= dict.fromkeys(("terminated", "truncated"), np.zeros(frames, bool))
    np.savez(file := clip.path.with_suffix(".npz"), episode_step=np.arange(frames), **arrays)
    sidecar = clip.path.with_suffix(".json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"data": file.name}))


def plot(address: str, browser: Any, frames: int) -> Row:
    with browser.new_page(viewport={"width": 1360, "height": 900}) as page:
        page.goto(address)
        page.wait_for_function("() => document.querySelector('.poster > *')")
        row = {"opens s": page.evaluate(PLOTTED)}
        row["frames/s"] = 1000 / statistics.mean(page.evaluate(PLAY, frames))
        page.keyboard.press("d")
        return row | {"folded frames/s": 1000 / statistics.mean(page.evaluate(PLAY, frames))}


def plots(browser: Any, quick: bool) -> list[Row]:
    length, rounds, frames = (50, 1, 5) if quick else (10_000, 5, 180)
    with tempfile.TemporaryDirectory() as name:
        fill_with_numbers(Path(name), length)
        exported = subprocess.check_output([*COMMAND, "export", name], text=True).strip()
        with subprocess.Popen(
            [*COMMAND, "serve", name, "--port=0"], stdout=subprocess.PIPE
        ) as server:
            try:
                assert server.stdout is not None
                served = re.findall(r"http://\S+", server.stdout.readline().decode())[0]
                pages = {"served": served, "exported": Path(exported).as_uri()}
                runs = {
                    n: lambda a=address: plot(a, browser, frames) for n, address in pages.items()
                }
                return medians("page", interleave(runs, rounds))
            finally:
                server.terminate()


def medians(title: str, samples: dict[str, list[Row]]) -> list[Row]:
    return [
        {title: name} | {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for name, rows in samples.items()
    ]


def run(quick: bool) -> dict[str, list[Row]]:
    if CHROMIUM is None:
        print("\nThe gallery's benchmark needs Chromium on the PATH.")
        return {}
    from playwright.sync_api import sync_playwright

    counts, rounds, frames = ([12], 1, 5) if quick else ([100, 10_000], 5, 480)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        folders = {str(count): Path(name, str(count)) for count in counts}
        for count, folder in folders.items():
            fill(folder, int(count))
        runs = {n: lambda f=folder: look(f, browser, frames) for n, folder in folders.items()}
        tables = {
            "The gallery, while a job adds and deletes clips": medians(
                "clips", interleave(runs, rounds)
            ),
            "The player, with 350 numbers for each frame of a long clip": plots(browser, quick),
        }
        browser.close()
    return tables
