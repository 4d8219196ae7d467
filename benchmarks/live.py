"""3D and Live with mjlab's Go1 on rough terrain, with no OpenGL. `make bench-3d` runs it."""

import contextlib
import http.client
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
from playwright.sync_api import sync_playwright

from benchmarks.gallery import CHROMIUM, COMMAND, OFFLINE
from benchmarks.launch import TURN, SimulatedRobots
from benchmarks.measure import Row, machine, print_table, seconds
from benchmarks.watched import against_the_first
from torchrec_video import Event, Recorder, Replay
from torchrec_video.bench.timing import interleave

IS_IN_3D = """() => {
  const canvas = document.querySelector(".three canvas");
  return canvas?.width > 0 && canvas.getContext("2d").getImageData(0, 0, 1, 1).data[3] > 0;
}"""
SHOWN = "() => [...document.querySelectorAll('figcaption .fact, #clock')].map(x => x.textContent)"


@contextlib.contextmanager
def served(folder: str) -> Iterator[str]:
    with subprocess.Popen([*COMMAND, "serve", folder, "--port=0"], stdout=subprocess.PIPE) as own:
        try:
            assert own.stdout is not None
            yield re.findall(r"http://\S+", own.stdout.readline().decode())[0]
        finally:
            own.terminate()


@contextlib.contextmanager
def repeated(work: Callable[[], Any]) -> Iterator[None]:
    """Call it again and again, on a thread."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.is_set():
            work()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def go1() -> Any:
    import mjlab.tasks  # noqa: F401
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg("Mjlab-Velocity-Rough-Unitree-Go1")
    cfg.scene.num_envs, cfg.seed = 16, 0
    return ManagerBasedRlEnv(cfg, "cpu")


def falls_and_live(page: Any, folder: str) -> list[Row]:
    """The robots stand for a hundred steps, and then one is made to fall. They step throughout."""
    fell = Event("terms/termination", before=99, after=0, limit=1, per=110, name="fell")
    recorder = Recorder(
        folder, render=Replay.mujoco(), event_trigger=fell, data=["action", "terms"]
    )
    env, action = recorder.wrap(go1()), torch.zeros(16, 12)
    env.reset()
    ended_at: list[float] = []  # each step
    fell_at: list[float] = []

    def step() -> None:
        late = len(ended_at) // 110 - 1
        action.zero_()
        if 0 <= late < 6 and len(fell_at) <= late:
            action[late] = 9 * torch.randn(12)
        has_fallen = bool(env.step(action)[2].any())
        ended_at.append(time.perf_counter())
        if has_fallen and recorder.stats.events > len(fell_at):
            fell_at.append(ended_at[-1])

    delays, lags = [], []
    with served(folder) as address, repeated(step):
        page.goto(address)
        for count in range(1, 5):
            newest = f"(document.querySelectorAll('.card').length == {count})"
            has_3d = "document.querySelector('.card-note').textContent.includes('3D')"
            page.wait_for_function(f"() => {newest} && {has_3d}", timeout=120_000)
            page.evaluate("() => document.querySelector('.card a').click()")
            page.wait_for_function(IS_IN_3D, timeout=60_000)
            delays.append(time.perf_counter() - fell_at[count - 1])
            page.keyboard.press("Escape")
        page.click("#live")
        page.wait_for_function(IS_IN_3D, timeout=60_000)
        for _ in range(100):
            page.wait_for_timeout(200)
            numbers = re.findall(r"\d+", " ".join(page.evaluate(SHOWN)).replace(",", ""))
            last_step, frame, last_frame = map(int, numbers[:3])
            lags.append(time.perf_counter() - ended_at[last_step - (last_frame - frame)])
        page.keyboard.press("Escape")
    recorder.close()
    (scene,), poses = Path(folder).glob("mujoco_*.glb"), Path(folder).glob("*.poses.glb")
    figures = {
        "seconds from the first fall to 3D, with its scene": delays[0],
        "seconds from a later fall to 3D, median of three": statistics.median(delays[1:]),
        "MB of the scene": scene.stat().st_size / 1e6,
        "kB of the poses of 100 frames, at most": max(x.stat().st_size for x in poses) / 1e3,
        "seconds that Live is behind, median": statistics.median(lags[10:]),
        "seconds that Live is behind, at most": max(lags[10:]),
    }
    return [{"what": name, "is": value} for name, value in figures.items()]


def watched_steps(folder: str, rounds: int) -> list[Row]:
    """Time 4,096 robots whose steps cost nothing, while the page's requests come or do not."""
    fell = Event("terms/termination", before=100, after=0, limit=1, per=10**9, name="fell")
    recorder = Recorder(
        folder, render=Replay.mujoco(), event_trigger=fell, data=["action", "terms"]
    )
    env, action = recorder.wrap(SimulatedRobots(4096)), torch.rand(4096, 12)
    env.reset()

    def ask() -> None:
        with contextlib.closing(http.client.HTTPConnection(link.netloc)) as connection:
            connection.request("POST", f"/live?{link.query}")
            assert connection.getresponse().status == 200
        time.sleep(0.25)

    def alone() -> float:
        while Path(folder, ".live").exists():
            env.step(action)
        return seconds(lambda: env.step(action), 5 * TURN)

    def looked_at() -> float:
        with repeated(ask):
            while not any(Path(folder).glob(".live/*.snapshot")):
                env.step(action)
            return seconds(lambda: env.step(action), 5 * TURN)

    with served(folder) as address, recorder:
        link = urlsplit(address)
        samples = interleave({"no page looks": alone, "a page looks": looked_at}, rounds)
    return against_the_first(samples, "none")


def main() -> None:
    os.environ["MUJOCO_GL"] = "disable"
    print_table("Machine", [machine()])
    with tempfile.TemporaryDirectory() as folder:
        print_table("A watched step", watched_steps(folder, rounds=5))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        print_table("A Go1 in 3D", falls_and_live(page, folder))


if __name__ == "__main__":
    main()
