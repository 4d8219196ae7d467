"""The job's end of the drawing process."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torchrec_video.render.mujoco_draw import Request
from torchrec_video.render.opengl import drawing_environment
from torchrec_video.render.several_poses import SeveralPoses
from torchrec_video.simulators.scene import Scene
from torchrec_video.threads.processes import command_for
from torchrec_video.threads.worker import THREAD_PREFIX

FRAME_SECONDS = 30.0
START_SECONDS = 120.0  # it may have to import a whole simulator
_NICENESS, _NICENESS_FOR_3D = 19, 5
_VARIABLES_FOR_3D = {"MUJOCO_GL": "disable", "OPENBLAS_NUM_THREADS": "1"}


class DrawFailed(ValueError):
    """`draw` raised. The process goes on."""


class ProcessLost(DrawFailed):
    """It crashed or hung, and is gone."""


class Stopped(Exception):
    """The picture is no longer wanted."""


class DrawingProcess:
    """For one thread, which must outlive the process. A plain subprocess, as a daemonic worker
    can start no other, and `multiprocessing` would import the user's script again."""

    def __init__(
        self, pickled_draw: bytes, is_unwanted: Callable[[], bool], is_for_3d: bool = False
    ) -> None:
        """With `is_for_3d` it has no OpenGL, and a higher priority, as its work is short."""
        self._pickled, self._is_unwanted, self._is_for_3d = pickled_draw, is_unwanted, is_for_3d
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Wait until it is ready to draw."""
        if self._process is None:
            command = command_for(Path(__file__).parents[1] / "render/worker.py")
            command += [str(os.getpid()), str(_NICENESS_FOR_3D if self._is_for_3d else _NICENESS)]
            variables = drawing_environment() | (_VARIABLES_FOR_3D if self._is_for_3d else {})
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            # In its own session, as Ctrl-C is for the job.
            self._process = subprocess.Popen(
                command, env=variables, start_new_session=True, **pipes
            )
            self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
            self._answers: queue.Queue[Any] = queue.Queue()  # a SimpleQueue can miss its timeout
            arguments = self._process, self._requests, self._answers
            self._talker = threading.Thread(
                None, _talk, f"{THREAD_PREFIX}talk", arguments, daemon=True
            )
            self._talker.start()
            needs_opengl = "mujoco" in sys.modules or b"mujoco" in self._pickled
            paths = [os.path.abspath(path) for path in sys.path]
            self._ask((paths, needs_opengl, self._pickled), START_SECONDS)

    def __call__(self, state: Any, seconds: float | None = None) -> Any:
        return self._ask(state, seconds or FRAME_SECONDS)

    def for_scenes(
        self, keys: Sequence[str], load_scene: Callable[[int], Scene], envs: int
    ) -> Callable[[Any, int], Any]:
        """For a `MujocoDraw`: what draws a state in the scene of this index."""

        def draw(state: Any, index: int) -> Any:
            request = Request(keys[index], state, scenes_to_keep=envs + 1)
            seconds = FRAME_SECONDS * (len(state.states) if type(state) is SeveralPoses else 1)
            if (picture := self._ask(request, seconds)) is None:  # it lacks the model
                with_model = request._replace(scene=load_scene(index))
                return self._ask(with_model, START_SECONDS + seconds)
            return picture

        return draw

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with contextlib.suppress(AttributeError, OSError):  # Windows has no groups
                os.killpg(process.pid, signal.SIGKILL)  # with whatever `draw` has started
            process.kill()
            process.wait()
            self._requests.put(None)
            self._talker.join(1)

    def _ask(self, request: Any, seconds: float) -> Any:
        if self._process is None:  # it was lost over another clip, in the middle of this one
            self.start()
        self._requests.put([request])
        deadline, answer = time.monotonic() + seconds, None
        while answer is None and time.monotonic() < deadline and not self._is_unwanted():
            with contextlib.suppress(queue.Empty):
                answer = self._answers.get(timeout=0.05)
        if answer and answer[0]:
            return answer[1]
        if answer:
            raise DrawFailed(answer[1])
        process = self._process
        self.close()
        if answer is None and self._is_unwanted():
            raise Stopped
        if answer is None:
            raise ProcessLost(f"The drawing process gave no answer for {seconds:g} s.")
        raise ProcessLost(f"The drawing process ended with code {process and process.returncode}.")


def _talk(process: Any, requests: queue.SimpleQueue[Any], answers: queue.Queue[Any]) -> None:
    """On a thread of its own, so that neither pipe can block the one that keeps the time."""
    try:
        with process.stdin, process.stdout:
            while (request := requests.get()) is not None:
                pickle.dump(request[0], process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
                answers.put(pickle.load(process.stdout))
    except Exception:  # whatever a broken pipe or half an answer raises
        answers.put(())
