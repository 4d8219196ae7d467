"""A live window."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from torch import Tensor

from torchrec_video._checks import config_friendly, pixel_pair, switch
from torchrec_video.deliver.protocol import Destination
from torchrec_video.encode.images import to_image
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.processes import command_for

_NO_DISPLAY = (
    "Window has no display to open on. Run on a desktop, forward one with `ssh -X`, or record "
    "to a folder instead."
)


@config_friendly
@dataclass(frozen=True)
class Window:
    """Shows the frames as they are recorded. Closing it leaves training and recording running.

    >>> Recorder(["videos", Window((1280, 720), realtime=True)])  # doctest: +SKIP

    The frames are scaled to fit. When several clips are open, the window follows the oldest.

    Args:
        size: The window's `(width, height)`. The default fits the picture and the screen.
        realtime: Hold the env to the recorder's `fps`. Otherwise the window skips frames.
    """

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    realtime: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", pixel_pair("size", self.size))
        object.__setattr__(self, "realtime", switch("realtime", self.realtime))


class WindowDestination(Destination):
    """Opens the window at the first frame, and leaves it closed once the user has closed it."""

    def __init__(self, window: Window, title: str) -> None:
        self._window = window
        self._title = title
        self._screen: Screen | None = None
        self._next_step_at = 0.0

    def check(self) -> None:
        if importlib.util.find_spec("pygame") is None:
            raise ImportError("Window needs pygame-ce. Run `pip install pygame-ce`.")
        if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
            raise RuntimeError(f"{_NO_DISPLAY} Neither DISPLAY nor WAYLAND_DISPLAY is set.")

    def show(self, frame: Tensor, problems: Problems) -> None:
        self._screen = self._screen or Screen(self._window, self._title, problems.add)
        self._screen.show(frame)

    def pace(self, step_seconds: float) -> None:
        screen = self._screen
        if self._window.realtime and not (screen and screen.dismissed):
            now = time.monotonic()
            self._next_step_at = max(now, self._next_step_at + step_seconds)
            time.sleep(self._next_step_at - now)

    def close(self) -> None:
        if self._screen is not None:
            self._screen.close()
            self._screen = self._screen if self._screen.dismissed else None


class Screen:
    """Feeds the newest frame to a viewer process.

    SDL wants the main thread, and envs that draw with pygame shut it down when they close. A
    process of its own has neither problem.
    """

    def __init__(self, window: Window, title: str, report: Callable[[BaseException], None]) -> None:
        self.dismissed = False
        self._report = report
        self._newest: Tensor | None = None
        self._closing = False
        self._changed = threading.Event()
        environment = os.environ | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"}
        if environment.get("SDL_VIDEODRIVER") in ("dummy", "offscreen"):  # meant for the env
            del environment["SDL_VIDEODRIVER"]
        size = window.size if isinstance(window.size, tuple) else (0, 0)
        viewer = Path(__file__).with_name("viewer.py")
        self._process = subprocess.Popen(
            [*command_for(viewer), title.replace("\0", ""), *map(str, size)],
            stdin=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the training process
        )
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()

    def show(self, frame: Tensor) -> None:
        if not self.dismissed:
            self._newest = frame.clone()
            self._changed.set()

    def close(self) -> None:
        self._closing = True
        self._changed.set()
        self._process.kill()
        self._feeder.join()

    def _feed(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while self._changed.wait() and not self._closing:
                self._changed.clear()
                if self._newest is not None:
                    image = to_image(self._newest)
                    pipe.write(struct.pack("II", *image.size) + image.tobytes())
                    pipe.flush()
        self.dismissed = not self._closing
        if self._process.wait() > 0 and not self._closing:  # on Windows, kill() also gives 1
            self._report(RuntimeWarning(_NO_DISPLAY))
