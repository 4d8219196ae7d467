import subprocess
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import ImageGrab

from tests.kit import transitions
from torchrec_video import Recorder, Window, read_clips

GREEN = (40, 200, 60)


def green(frames):
    return transitions(torch.tensor(GREEN, dtype=torch.uint8).expand(frames, 20, 40, 3))


def eventually(look):
    deadline = time.monotonic() + 30
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def green_box(display):
    rows, columns = (
        (np.array(ImageGrab.grab(xdisplay=display).convert("RGB")) == GREEN).all(-1).nonzero()
    )
    return len(rows) and (int(np.ptp(columns)) + 1, int(np.ptp(rows)) + 1)


def viewers():
    return [
        p
        for p in psutil.Process().children()
        if p.status() != "zombie" and "viewer.py" in str(p.cmdline())
    ]


def test_the_picture_is_scaled_to_fit_and_keeps_its_shape(display):
    with Recorder(Window((400, 400))) as recorder:
        recorder(green(3))
        assert eventually(lambda: green_box(display) == (400, 200))
    assert viewers() == []


@pytest.mark.filterwarnings("error")
def test_closing_the_window_stops_neither_the_env_nor_the_folder(display, tmp_path):
    with Recorder([tmp_path, Window()]) as recorder:
        recorder(green(3))
        assert eventually(lambda: green_box(display))
        viewers()[0].terminate()  # SDL turns this into the close button's event
        assert eventually(lambda: not viewers())
        recorder(green(30))
    assert read_clips(tmp_path)[0].num_frames == 33
    assert viewers() == []


@pytest.mark.parametrize("realtime", [False, True])
def test_only_a_realtime_window_paces_the_env(display, monkeypatch, realtime):
    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr("torchrec_video.deliver.window.time", clock := Clock())
    with Recorder(Window(realtime=realtime), fps=10) as recorder:
        recorder(green(21))
    assert clock.now == pytest.approx(102 if realtime else 100)


@pytest.mark.filterwarnings("error")
def test_a_viewer_that_exits_with_1_when_killed_as_on_windows_is_no_warning(display, monkeypatch):
    with Recorder(Window()) as recorder:
        recorder(green(1))
        assert eventually(lambda: green_box(display))
        wait = subprocess.Popen.wait
        monkeypatch.setattr(subprocess.Popen, "wait", lambda *a: abs(wait(*a)) and 1)
    assert viewers() == []


def test_no_display_is_said(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(RuntimeError, match="no display"):
        Recorder(Window())
