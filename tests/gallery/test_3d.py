"""The player in 3D, and Live, in a real browser."""

import contextlib
import io
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image

from tests.gallery.browser import expect, press, until
from tests.gallery.kit import ask, numbered, served
from tests.states.shapes_kit import coloured
from torchrec_video import Event, Recorder, Replay, read_clips
from torchrec_video.gallery.catalog import Catalog
from torchrec_video.gallery.live import Live

mujoco = pytest.importorskip("mujoco")
# A red trunk that faces along x, with a blue head in front and a green leg on its left.
MODEL = """<mujoco><statistic extent="1.5"/><worldbody><light pos="0 0 3"/>
<geom type="plane" size="0 0 1" rgba=".6 .6 .6 1"/>
<body name="trunk"><freejoint/><geom type="box" size=".3 .15 .15" rgba="1 0 0 1"/>
<geom pos=".45 0 0" size=".12" rgba="0 0 1 1"/>
<body name="leg" pos="0 .22 0">
<geom type="capsule" fromto="0 0 0 0 0 -.25" size=".06" rgba="0 1 0 1"/>
</body></body></worldbody></mujoco>"""


def walking(step):
    """It faces along y, and slides that way with its leg on the ground."""
    return np.array([0, step / 20, 0.305, 0.5**0.5, 0, 0, 0.5**0.5])


def recorder_in(folder, **options):
    replay = Replay.mujoco(mujoco.MjModel.from_xml_string(MODEL), size=(48, 64))
    return Recorder(folder, render=replay, fps=10, **options)


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    with recorder_in(folder := tmp_path_factory.mktemp("walk"), per_episode=True) as recorder:
        recorder.add(walking(0))
        for step in range(1, 10):
            recorder.add(walking(step), reward=1, terminated=step == 9)
    return folder


def picture(page):
    screen = page.locator(".screen.three")
    expect(screen.locator(".flag")).not_to_have_text("loading")
    page.evaluate(
        "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
    )
    return np.array(Image.open(io.BytesIO(screen.screenshot())).convert("RGB"))


def seen(page):
    """Return the mean column of each colour that the picture has, from -1 to 1."""
    shown = picture(page)
    masks = {name: coloured(shown, name) for name in ("red", "green", "blue")}
    return {
        x: 2 * np.nonzero(y)[1].mean() / y.shape[1] - 1 for x, y in masks.items() if y.sum() > 40
    }


def open_in_3d(page):
    page.click(".card a")
    expect(page.locator("#clock")).to_contain_text("/ 9")
    press(page, "End v")
    page.uncheck("#contacts")


@pytest.mark.parametrize("is_served", [True, False])
def test_sides_are_the_robots_own_and_the_mouse_and_the_keys_turn_it(page, show, walk, is_served):
    with served(walk) if is_served else contextlib.nullcontext() as address:
        page.goto(address) if is_served else show(page, walk)
        open_in_3d(page)
        press(page, "1")
        left = seen(page)
        assert left["blue"] < left["red"] - 0.1
        assert abs(left["red"]) < 0.1  # the camera has followed it
        page.click("#sides [value=right]")
        assert seen(page)["blue"] > 0.1
        press(page, "3")
        assert seen(page)["green"] > 0.05
        page.locator(".screen canvas").focus()
        press(page, "ArrowLeft " * 9)
        assert seen(page)["blue"] > 0.1
        box = page.locator(".screen").bounding_box()
        page.mouse.move(box["x"] + 10, box["y"] + 50), page.mouse.down()
        page.mouse.move(box["x"] + 10 + box["height"] / 2, box["y"] + 50), page.mouse.up()
        assert seen(page)["blue"] < -0.1
        expect(page.locator("#clock")).to_contain_text("frame 9")
        press(page, "v")
        expect(page.locator(".screen video")).to_have_count(1)


def test_a_tap_gives_a_trail_and_contacts_are_dots(browser, show, walk):
    page = browser.new_page(viewport={"width": 420, "height": 800}, has_touch=True)
    show(page, walk)
    open_in_3d(page)
    page.tap("#sides [value=left]")
    before, box = picture(page), page.locator(".screen").bounding_box()
    rows, columns = np.nonzero(coloured(before, "green"))
    page.touchscreen.tap(box["x"] + columns.mean(), box["y"] + rows.mean())
    expect(page.locator("#trail")).to_have_value("leg")
    trail_rows, trail_columns = np.nonzero((picture(page) != before).any(2))
    assert np.ptp(trail_columns) > 40 > 4 * np.ptp(trail_rows)
    assert trail_columns.min() == pytest.approx(columns.mean(), abs=5)  # it lies behind the leg
    page.select_option("#trail", ""), page.check("#contacts")
    assert np.nonzero((picture(page) != before).any(2))[0].mean() == pytest.approx(
        rows.max(), abs=6
    )
    page.close()


def test_an_undrawn_clip_opens_in_3d(page, show, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with (
        pytest.warns(UserWarning, match="cannot draw"),
        recorder_in(tmp_path, video_length=2) as own,
    ):
        own.add(walking(0)), own.add(walking(1))
    show(page, tmp_path)
    page.click(".card a")
    assert "red" in seen(page)


@pytest.mark.parametrize("cause", ["WebGL", "damaged"])
def test_without_3d_the_video_stays_and_one_sentence_says_why(page, show, walk, tmp_path, cause):
    folder = shutil.copytree(walk, tmp_path / "copy")
    if cause == "damaged":
        (scene,) = folder.glob("mujoco_*.glb")
        scene.write_bytes(scene.read_bytes()[:500])
    else:
        page.add_init_script("""const own = HTMLCanvasElement.prototype.getContext;
          HTMLCanvasElement.prototype.getContext = function (kind, ...rest) {
            return kind === "2d" ? own.call(this, kind, ...rest) : null; };""")
    show(page, folder)
    page.click(".card a")
    press(page, "v")
    expect(page.locator(".pane .note")).to_contain_text(cause)
    expect(page.locator(".screen video")).to_have_count(1)


def test_a_copy_has_the_3d_files_and_only_a_page_with_them_has_three_js(
    cli, walk, sample, tmp_path
):
    (
        cli("export", walk, "--out", tmp_path / "with"),
        cli("export", sample.path.parent, "--out", tmp_path / "no"),
    )
    assert len(list(tmp_path.glob("with/*.glb"))) == 2
    assert [
        "three.js authors" in (tmp_path / x / "index.html").read_text() for x in ("with", "no")
    ] == [True, False]


@contextlib.contextmanager
def job(recorder, frame_at):
    """Step in a thread, while the event that this gives is set."""
    is_running, is_over = threading.Event(), threading.Event()

    def train():
        with recorder:
            for step in range(10**9):
                recorder.add(frame_at(step), reward=step, values={"fell": False})
                while not (is_over.wait(0.03) or is_running.is_set()):
                    pass
                if is_over.is_set():
                    return

    is_running.set()
    (thread := threading.Thread(target=train)).start()
    try:
        yield is_running
    finally:
        is_over.set(), thread.join()


def test_live_follows_a_job_says_when_it_pauses_or_ends_and_leaves_nothing(page, tmp_path):
    def reward():
        value = page.locator(".plot", has_text="reward").locator(".value").first
        return float(value.inner_text() or 0)

    flag = page.locator(".flag")
    with served(tmp_path) as address:
        with job(recorder_in(tmp_path, event_trigger=Event("fell")), walking) as is_running:
            page.goto(address)
            page.click("#live")
            assert "red" in seen(page)
            first = reward()
            until(page, lambda: reward() > first + 60)
            is_running.clear()
            expect(flag).to_have_text("The job has paused.")
            is_running.set()
            expect(flag).to_have_text("")
        expect(flag).to_have_text("The job has ended.")
        press(page, "Escape")
        until(page, lambda: not (tmp_path / ".live").exists())
    assert read_clips(tmp_path, undrawn=True) == []
    assert {file.suffix for file in tmp_path.iterdir()} <= {".csv", ".episodes"}


def test_live_says_that_a_job_has_no_states(page, tmp_path):
    with served(tmp_path) as address, job(Recorder(tmp_path, step_trigger=False), numbered):
        page.goto(address)
        page.click("#live")
        expect(page.locator("#live-status")).to_contain_text("keeps no states")
    assert not (tmp_path / ".live").exists()


def test_a_job_cleans_up_after_a_server_that_was_killed(tmp_path, monkeypatch):
    monkeypatch.setattr("torchrec_video.states.snapshots._PATIENCE_SECONDS", 2)
    (tmp_path / ".live").mkdir(), (tmp_path / ".live/WATCH").touch()
    with job(Recorder(tmp_path, step_trigger=False), numbered):
        deadline = time.monotonic() + 30
        while (tmp_path / ".live").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
    assert not (tmp_path / ".live").exists()


def test_live_tells_a_hidden_tab_from_an_end_and_stays_with_its_job(tmp_path):
    def state_after(wanted):
        deadline = time.monotonic() + 30
        while (answer := live.look(None, source, None))["state"] != wanted:
            assert time.monotonic() < deadline, answer["state"]
            time.sleep(0.1)
        return answer

    live, source, fell = Live(Catalog([tmp_path])), None, Event("fell")
    with job(recorder_in(tmp_path, event_trigger=fell), walking) as is_running:
        source = state_after("running")["source"]
        is_running.clear(), time.sleep(0.1), live.stop()
        assert live.look(None, source, None)["state"] == "paused"
        is_running.set(), state_after("running")
    with job(recorder_in(tmp_path, event_trigger=fell), walking):
        source, first = None, source
        state_after("running")
        assert live.look(None, first, None)["state"] == "ended"
    live.stop()


def test_a_server_that_is_told_to_end_takes_lives_files_along(tmp_path):
    command = [sys.executable, "-m", "torchrec_video", "serve", tmp_path, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().split()[-1]
            assert ask(link, "/live", method="POST").status == 200
            assert (tmp_path / ".live").exists()
        finally:
            server.terminate()
    assert not (tmp_path / ".live").exists()
