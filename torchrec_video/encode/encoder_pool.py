"""The threads that turn canvases into files: one prepares the frames, and several encode them."""

from __future__ import annotations

import functools
import itertools
import queue
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.clip import Clip
from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.painter import Painter
from torchrec_video.deliver.delivery import Delivery
from torchrec_video.deliver.protocol import ClipFiles
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.cores import usable_cores
from torchrec_video.encode.encoding import Stream, size_warning, uses_nvenc
from torchrec_video.encode.frame_pool import Slot
from torchrec_video.encode.images import gif_rate_warning
from torchrec_video.schedule.scheduler import OpenClip
from torchrec_video.settings import Settings
from torchrec_video.threads.backlog import Backlog
from torchrec_video.threads.native import one_torch_thread
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker

BACKLOG_BYTES = 64 * 2**20
_BACKLOG_SECONDS = 1.0
_MAX_ENCODERS = 8
_PLANAR_BUFFERS = 3
Done = Callable[[], None]


@dataclass(eq=False)
class _OpenFile:
    """One camera group of an open clip. It stays on one encoder, so its frames keep their order."""

    files: ClipFiles
    writer: ClipWriter
    encoder: Worker
    black: set[int]  # the pictures that have been black so far


class EncoderPool:
    """`open`, `write` and `close` queue work. The rest runs on the preparing thread."""

    def __init__(self, settings: Settings, delivery: Delivery, problems: Problems) -> None:
        self.needs_host = not (uses_nvenc(settings.encoding) and delivery.formats == {"mp4"})
        self.frame_backlog = Backlog(256, BACKLOG_BYTES, _BACKLOG_SECONDS, first_items=8)
        # Ending a clip costs more than a frame, and lasts until the clip is in its folder.
        self.clip_backlog = Backlog(1024, seconds=_BACKLOG_SECONDS, first_items=65)
        self._settings = settings
        self._delivery = delivery
        self._problems = problems
        self._preparer = Worker("prepare", problems)
        self._encoders = [
            Worker(f"encode {n}", problems) for n in range(min(_MAX_ENCODERS, usable_cores()))
        ]
        self.workers = [self._preparer, *self._encoders]  # in the order that work flows
        self._newest: Sequence[OpenClip] = ()  # of the last frame that was queued
        self._painter = Painter(settings.overlays)
        self._open_files: dict[OpenClip, dict[CanvasGroup, _OpenFile]] = {}
        self._buffers: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()
        for _ in range(_PLANAR_BUFFERS):
            self._buffers.put(np.empty(0, np.uint8))

    def open(self, clip: OpenClip, files: dict[CanvasGroup, Clip]) -> None:
        self._preparer.submit(self._open, clip, files)

    def write(self, group: CanvasGroup, slot: Slot, clips: Sequence[OpenClip]) -> None:
        self._newest = clips
        submit = functools.partial(self._preparer.submit, self._write, group, slot, clips)
        self.frame_backlog.add(submit, slot.canvas.numel())

    def close(self, clip: OpenClip, fields: dict[str, Any], awaits_dump: bool) -> None:
        submit = functools.partial(self._preparer.submit, self._close, clip, fields, awaits_dump)
        self.clip_backlog.add(submit)

    def release(self, changes: dict[str, Any]) -> None:
        """Have the clips that await a dump delivered, those still on their way too."""
        self._preparer.submit(self._delivery.release, changes)

    def shut_down(self) -> None:
        """Free the buffers and close the destinations, after what is queued."""
        self._preparer.submit(self._shut_down)

    def _open(self, clip: OpenClip, described: dict[CanvasGroup, Clip]) -> None:
        if clip in self._open_files:  # the second try after a Ctrl-C
            return
        alone = clip.env is None and len(described) == 1
        opened = self._open_files[clip] = {}
        for group, first in described.items():
            files = self._delivery.open(first)
            stream = Stream(first.height, first.width, first.fps, alone, may_leave_nvenc=True)
            writer = ClipWriter(files, stream, self._settings.encodings)
            busy = [file.encoder for file in self._every_open_file()]
            encoder = min(self._encoders, key=busy.count)
            opened[group] = _OpenFile(files, writer, encoder, set(range(len(group.keys))))
            for format, fps in (target.kind for target in files.targets):
                if format == "gif":
                    self._problems.warn_once(gif_rate_warning(fps or first.fps))
                elif format == "mp4" and "264" in (self._settings.encoding.codec or "libx264"):
                    self._problems.warn_once(size_warning(stream))

    def _write(self, group: CanvasGroup, slot: Slot, clips: Sequence[OpenClip], done: Done) -> None:
        cleanups = [slot.release, done]
        work: dict[Worker, list[tuple[ClipWriter, Tensor]]] = {}
        try:
            slot.wait()
            opened = [self._open_files[clip][group] for clip in clips]
            # With only a window to feed, a backlog is skipped so that the env never waits.
            is_used = self._delivery.has_files or clips is self._newest
            frames = self._prepare(group, slot, clips, cleanups) if is_used else [slot.frame]
            for file, frame in zip(opened, itertools.cycle(frames)):
                if is_used and file is next(self._every_open_file()):
                    self._delivery.show(frame)
                work.setdefault(file.encoder, []).append((file.writer, frame))
        finally:
            encoders_left = iter(range(len(work) - 1, -1, -1))
            for encoder, pairs in work.items():
                encoder.submit(_encode, pairs, encoders_left, cleanups)
            for cleanup in () if work else cleanups:
                cleanup()
        self._delivery.note_progress()

    def _prepare(
        self, group: CanvasGroup, slot: Slot, clips: Sequence[OpenClip], cleanups: list[Done]
    ) -> Sequence[Tensor]:
        """Each clip's planar frame, with its overlays."""
        canvas, layout, is_grid = slot.frame, group.layout, clips[0].env is None
        # Overlays need a copy, or they would mark the parts of the slot that no tile covers.
        if not canvas.is_contiguous() or self._settings.overlays:
            canvas = self._planar_copy(canvas, cleanups)
        frames = [canvas] if is_grid else canvas.split(layout.cell.height, 1)
        for clip, frame in zip(clips, frames, strict=True):
            black = self._open_files[clip][group].black
            black -= {i for i in black if layout.tiles(frame, layout.places[i]).amax()}
        if self._settings.overlays:
            has_own_rows = is_grid or len(slot.values["env"]) == len(clips)
            rows = slice(layout.count) if has_own_rows else [clip.row for clip in clips]
            values = {name: column[rows] for name, column in slot.values.items()}
            with one_torch_thread():
                self._painter.draw(canvas, layout, group.names, values)
        return frames

    def _planar_copy(self, frame: Tensor, cleanups: list[Done]) -> Tensor:
        if not frame.is_cpu:
            return frame.clone(memory_format=torch.contiguous_format)
        buffer = self._buffers.get()
        if len(buffer) < frame.numel():
            buffer = np.empty(frame.numel(), np.uint8)
        cleanups.append(functools.partial(self._buffers.put, buffer))
        planar = buffer[: frame.numel()].reshape(frame.shape)
        np.copyto(planar, frame.numpy())  # twice as fast as torch at this
        return torch.from_numpy(planar)

    def _close(self, clip: OpenClip, fields: dict[str, Any], awaits_dump: bool, done: Done) -> None:
        try:
            opened = self._open_files.pop(clip, {})
            for file in opened.values():
                file.encoder.submit(file.writer.close)
            cameras = {file.files: file.encoder.mark() for file in opened.values()}
            self._delivery.finish(cameras, fields, awaits_dump)
            for group, file in opened.items():
                for picture in sorted(file.black) if self._delivery.has_files else ():
                    self._problems.warn_once(
                        f"{group.keys[picture]!r} is black throughout a clip. That usually means a "
                        "broken headless renderer: try MUJOCO_GL=egl or osmesa, or xvfb-run."
                    )
        finally:
            self._delivery.worker.submit(done)

    def _shut_down(self) -> None:
        for clip in list(self._open_files):  # a Ctrl-C came just as it was opened
            self._close(clip, {"complete": False}, False, lambda: None)
        for _ in [self._buffers.get() for _ in range(_PLANAR_BUFFERS)]:
            self._buffers.put(np.empty(0, np.uint8))
        self._delivery.close_destinations()

    def _every_open_file(self) -> Iterator[_OpenFile]:
        """Oldest first."""
        return (file for files in self._open_files.values() for file in files.values())


def _encode(
    pairs: list[tuple[ClipWriter, Tensor]], encoders_left: Iterator[int], cleanups: list[Done]
) -> None:
    """Write one encoder's share of a canvas. The last to finish gives the memory back."""
    try:
        for writer, frame in pairs:
            writer.write(frame)
    finally:
        if next(encoders_left) == 0:
            for cleanup in cleanups:
                cleanup()
