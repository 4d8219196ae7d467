"""The env's thread's share of a frame: compose it in a ring slot and queue it for the worker."""

from __future__ import annotations

import collections
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from torchrec_video.capture.camera import Key
from torchrec_video.capture.director import Take
from torchrec_video.capture.sources import Source
from torchrec_video.clip import Clip
from torchrec_video.compose.canvas import draw
from torchrec_video.compose.colours import Bounds
from torchrec_video.compose.overlays.outcome import LINGER_SECONDS
from torchrec_video.compose.overlays.readings import Readings
from torchrec_video.pipeline.ring import Slot
from torchrec_video.pipeline.shutdown import ExitHook
from torchrec_video.pipeline.worker import Problems, Worker
from torchrec_video.recording.background import Background
from torchrec_video.recording.reels import Palettes, Reel, plan_reels, shown_shape
from torchrec_video.recording.settings import Settings


class Foreground:
    def __init__(
        self,
        settings: Settings,
        problems: Problems,
        spec_bounds: Callable[[Key], Bounds | None],
        close: Callable[[], None],
    ) -> None:
        self.background = Background(settings, problems.add)
        self.linger_steps: int | None = None
        self._settings = settings
        self._problems = problems
        self._palettes = Palettes(spec_bounds)
        self._close = close
        self._worker: Worker | None = None
        self._exit_hook: ExitHook | None = None
        self._fps = 30.0
        self._envs: Sequence[int] = ()
        self._shapes: list[Any] = []
        self._reels: list[Reel] = []
        self._open: set[Take] = set()
        self._held: collections.deque[tuple[Reel, Slot, Tensor, Sequence[Take]]] = (
            collections.deque()
        )
        self._held_readings: Readings = {}
        self._next_frame_time = 0.0
        self._is_realtime = any(window.realtime for window in settings.windows)

    @property
    def is_running(self) -> bool:
        return self._worker is not None

    def bind(self, envs: Sequence[int], fps: float) -> None:
        schedule = self._settings.schedule
        self._envs, self._fps, self._shapes = envs, fps, []
        if not schedule.per_episode:
            self.linger_steps = math.ceil(LINGER_SECONDS * fps) * schedule.skip

    def frame(
        self, takes: Sequence[Take], sources: list[Source], views: list[Tensor], readings: Readings
    ) -> None:
        self.release()
        per_episode = self._settings.schedule.per_episode
        shapes = list(map(shown_shape, sources, views))
        if shapes != self._shapes:
            self._check_no_clip_is_open(sources, shapes)
            envs = len(self._envs) if per_episode else len(views[0])
            self._reels = plan_reels(self._settings, sources, views, envs, self.background.to_host)
            self._shapes = shapes
        for take in takes:
            if take not in self._open:
                self._begin(take)

        pictures = self._palettes.pictures(sources, views)
        self._held_readings = readings if self._settings.overlays else {}
        for reel in self._reels:
            slot = reel.ring.acquire()
            try:
                canvas = slot.canvas
                if per_episode:
                    canvas = canvas.narrow(1, 0, len(takes) * reel.sheet.cell.height)
                draw(canvas, reel.sheet, pictures[reel.pictures])
            except BaseException:
                reel.ring.release(slot)
                raise
            self._held.append((reel, slot, canvas, takes))
        # A later transform or an early reset can still end the episode on this frame.
        if not self.background.painter.needs.outcome:
            self.release()

    def revise_outcome(self, outcome: Tensor) -> None:
        self._held_readings["outcome"] = outcome

    def release(self) -> None:
        while self._held:
            reel, slot, canvas, takes = self._held.popleft()
            reel.ring.send(slot, canvas, self._held_readings)
            self._submit(self.background.write, reel, slot, takes, self._envs)

    def end(self, take: Take) -> None:
        if take in self._open:
            self.release()
            self._submit(self.background.finish, take, take.fields() | {"tag": self._tag(take)})
            self._open.remove(take)

    def pace(self) -> None:
        """Hold the env to real time, for a window that asks for it and is still open."""
        if self._is_realtime and self._open and self.background.is_watched:
            now = time.monotonic()
            period = 1 / (self._fps * self._settings.schedule.skip)
            self._next_frame_time = max(now, self._next_frame_time + period)
            time.sleep(self._next_frame_time - now)

    def mark(self) -> threading.Event | None:
        """An event for when all that is queued has been delivered, if anything is."""
        if self._worker is None:
            return None
        self._worker.submit(self.background.forgive)
        return self._worker.mark()

    def stop(self) -> None:
        """Deliver everything, then give up the thread and the ring until the next frame."""
        if self._worker is not None:
            self.release()
            self._worker.submit(self.background.close)
            self._worker.stop()
        self._worker, self._reels, self._shapes = None, [], []
        self._open.clear()
        self.cancel_exit_hook()

    def cancel_exit_hook(self) -> None:
        if self._exit_hook is not None:
            self._exit_hook.cancel()
            self._exit_hook = None

    def _submit(self, task: Callable[..., None], *args: Any) -> None:
        if self._worker is None or self._worker.is_stopping:
            if self._worker is not None:  # a Ctrl-C interrupted the last close
                self._worker.stop()
            self._exit_hook = self._exit_hook or ExitHook(self._close)
            self._worker = Worker(self._problems)
        self._worker.submit(task, *args)

    def _begin(self, take: Take) -> None:
        self._open.add(take)
        for reel in self._reels:
            cell = reel.sheet.cell
            per_episode = self._settings.schedule.per_episode
            height, width = (cell.height, cell.width) if per_episode else reel.sheet.size
            clip = Clip(
                path=None,
                tag=self._tag(take),
                num_frames=0,
                fps=self._fps,
                height=height,
                width=width,
                camera=reel.camera,
                **take.fields(),
            )
            self._submit(self.background.open, take, reel, clip)

    def _tag(self, take: Take) -> str:
        return f"{self._settings.tag}_{take.suffix}" if take.suffix else self._settings.tag

    def _check_no_clip_is_open(self, sources: list[Source], shapes: list[Any]) -> None:
        if not self._open:
            return
        for source, old, new in zip(sources, self._shapes, shapes, strict=True):
            if old != new:
                raise ValueError(
                    f"{source.key!r} changed in the middle of a clip, from {old[0]} view(s) of "
                    f"{old[1]}x{old[2]} to {new[0]} of {new[1]}x{new[2]}. Call dump() before it "
                    f"changes, or fix its size with Camera({source.key!r}, size=...)."
                )
