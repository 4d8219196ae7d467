"""The worker's share of a frame: make it planar, draw the overlays and pass it to the sinks."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.capture.director import Take
from torchrec_video.clip import Clip
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.pipeline.openmp import single_threaded
from torchrec_video.pipeline.ring import Slot
from torchrec_video.recording.reels import Reel
from torchrec_video.recording.settings import Settings
from torchrec_video.sinks.encoding import uses_nvenc
from torchrec_video.sinks.fanout import Failures, Fanout
from torchrec_video.sinks.images import gif_rate_warning
from torchrec_video.sinks.protocol import Stream
from torchrec_video.sinks.window import Screen, Window

_MAX_REMEMBERED_CLIPS = 10_000


@dataclass
class _OpenClip:
    fanout: Fanout
    dark: set[int]  # the pictures that have been black so far


class Background:
    """Apart from `painter.needs`, `to_host`, `is_watched` and `delivered`, for the worker alone."""

    def __init__(self, settings: Settings, report: Callable[[BaseException], None]) -> None:
        self.painter = Painter(settings.overlays)
        self.delivered: collections.deque[Clip] = collections.deque(maxlen=_MAX_REMEMBERED_CLIPS)
        self._settings = settings
        self._report = report
        self._destinations = settings.destinations()
        self._formats = {destination.format for destination in self._destinations}
        self.to_host = not (uses_nvenc(settings.encoding) and self._formats == {"mp4"})
        self._failures = Failures(report)
        self._clips: dict[Take, dict[Reel, _OpenClip]] = {}
        self._screens: dict[Window, Screen] = {}
        self._scratch = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._warned: set[str] = set()

    @property
    def is_watched(self) -> bool:
        return not self._screens or not all(s.dismissed for s in list(self._screens.values()))

    def open(self, take: Take, reel: Reel, clip: Clip) -> None:
        settings = self._settings
        alone = not (settings.schedule.per_episode or settings.per_camera)
        stream = Stream(clip.height, clip.width, clip.fps, alone)
        fanout = Fanout(clip, stream, settings.encoding, self._destinations, self._failures)
        self._clips.setdefault(take, {})[reel] = _OpenClip(fanout, set(range(len(reel.keys))))
        if "gif" in self._formats:
            self._warn_once(gif_rate_warning(clip.fps))
        for window in settings.windows:
            if window not in self._screens:
                self._screens[window] = Screen(window, settings.tag, self._report)

    def write(self, reel: Reel, slot: Slot, takes: Sequence[Take], envs: Sequence[int]) -> None:
        try:
            slot.wait()
            # With only a window to feed, a backlog is skipped so that the env never waits.
            if self._destinations or reel.ring.in_flight <= 1:
                self._write(reel, slot, takes, envs)
            else:
                for take in takes:
                    self._clips[take][reel].fanout.write(slot.frame)
        finally:
            reel.ring.release(slot)

    def finish(self, take: Take, ending: dict[str, Any]) -> None:
        for reel, entry in self._clips.pop(take, {}).items():
            if clip := entry.fanout.finish(ending, self._settings.keep):
                self.delivered.append(clip)
            for picture in sorted(entry.dark) if self._destinations else ():
                self._warn_once(
                    UserWarning(
                        f"{reel.keys[picture]!r} is black throughout a clip. That usually means a "
                        "broken headless renderer: try MUJOCO_GL=egl or osmesa, or xvfb-run."
                    )
                )

    def forgive(self) -> None:
        """After a dump, a destination that fails again raises again."""
        self._failures.broken.clear()

    def close(self) -> None:
        for take in list(self._clips):  # a Ctrl-C came between opening one and noting it
            self.finish(take, {"complete": False})
        for window, screen in list(self._screens.items()):
            screen.close()
            if not screen.dismissed:
                del self._screens[window]
        self._scratch = self._scratch.new_empty(0)
        self.forgive()

    def _write(self, reel: Reel, slot: Slot, takes: Sequence[Take], envs: Sequence[int]) -> None:
        per_episode = self._settings.schedule.per_episode
        canvas = self._planar(slot.frame)
        frames = canvas.split(reel.sheet.cell.height, 1) if per_episode else [canvas]
        entries = [self._clips[take][reel] for take in takes]
        for entry, frame in zip(entries, frames, strict=True):
            places = reel.sheet.places
            entry.dark = {i for i in entry.dark if not reel.sheet.tiles(frame, places[i]).amax()}
        if self._settings.overlays:
            rows = [take.row for take in takes] if per_episode else slice(reel.sheet.count)
            readings = slot.readings | {"env": torch.tensor(envs, device="cpu")}
            readings = {name: values[rows] for name, values in readings.items()}
            with single_threaded():
                self.painter.draw(canvas, reel.sheet, reel.names, readings)
        for entry, frame in zip(entries, frames, strict=True):
            entry.fanout.write(frame)
            if self._screens and entry is self._oldest_open_clip():
                for screen in self._screens.values():
                    screen.show(frame)

    def _oldest_open_clip(self) -> _OpenClip:
        return next(entry for reels in self._clips.values() for entry in reels.values())

    def _planar(self, frame: Tensor) -> Tensor:
        """The frame as the encoder needs it, and a copy if overlays would mark the slot."""
        if frame.is_contiguous() and not self._settings.overlays:
            return frame
        if not frame.is_cpu:
            return frame.clone(memory_format=torch.contiguous_format)
        if len(self._scratch) < frame.numel():
            self._scratch = self._scratch.new_empty(frame.numel())
        planar = self._scratch[: frame.numel()].view(frame.shape)
        np.copyto(planar.numpy(), frame.numpy())  # twice as fast as torch at this
        return planar

    def _warn_once(self, warning: Warning | None) -> None:
        if warning is not None and str(warning) not in self._warned:
            self._warned.add(str(warning))
            self._report(warning)
