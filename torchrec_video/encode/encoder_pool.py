"""The threads that turn canvases into files: one prepares the frames, and several encode them."""

from __future__ import annotations

import functools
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
from torchrec_video.compose.yuv import BLACK_LUMA, to_yuv420
from torchrec_video.deliver.delivery import Delivery, Ending
from torchrec_video.deliver.protocol import ClipFiles
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.cores import usable_cores
from torchrec_video.encode.encoding import Stream, padded_size, size_warning, takes_yuv, uses_nvenc
from torchrec_video.encode.frame_pool import Slot
from torchrec_video.encode.images import gif_rate_warning
from torchrec_video.schedule.scheduler import OpenClip
from torchrec_video.settings import Settings
from torchrec_video.threads.backlog import Backlog
from torchrec_video.threads.native import one_torch_thread
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker

BACKLOG_BYTES = 32 * 2**20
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
        videos = list(settings.encodings.values())
        is_only_video = delivery.formats == settings.encodings.keys()
        self._yuv_encoding = videos[0] if videos and all(map(takes_yuv, videos)) else None
        if len({padded_size(encoding, 1, 1) for encoding in videos}) > 1:
            self._yuv_encoding = None  # each writer pads and converts for itself
        self.needs_only_yuv = bool(self._yuv_encoding and is_only_video and not settings.overlays)
        takes_cuda = uses_nvenc(settings.encoding) and settings.encoding.backend == "torchcodec"
        self.needs_host = bool(settings.overlays) or not (
            takes_cuda and delivery.formats == {"mp4"}
        )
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
        self._painter = Painter(settings.overlays, problems)
        self.overlay_needs = self._painter.needs
        self._open_files: dict[OpenClip, dict[CanvasGroup, _OpenFile]] = {}
        self._round: set[OpenClip] = set()
        self._buffers: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()
        for _ in range(_PLANAR_BUFFERS):
            self._buffers.put(np.empty(0, np.uint8))

    def open(self, clip: OpenClip, files: dict[CanvasGroup, Clip]) -> None:
        self._preparer.submit(self._open, clip, files)

    def write(self, group: CanvasGroup, slot: Slot, clips: Sequence[OpenClip]) -> None:
        self._newest = clips
        submit = functools.partial(self._preparer.submit, self._write, group, slot, clips)
        self.frame_backlog.add(submit, slot.canvas.numel())

    def close(self, clip: OpenClip, ending: Ending) -> None:
        submit = functools.partial(self._preparer.submit, self._close, clip, ending)
        self.clip_backlog.add(submit)

    def as_yuv(self, canvas: Tensor, clips: int) -> Tensor:
        """A frame for each of the clips that are stacked on the canvas, on its own device."""
        assert self._yuv_encoding is not None
        frames = canvas.unflatten(1, (clips, -1)).transpose(0, 1)
        return to_yuv420(frames, padded_size(self._yuv_encoding, *frames.shape[2:]))

    def release(self, changes: dict[str, Any]) -> None:
        """Have the clips that await a dump delivered, those still on their way too."""
        self._preparer.submit(self._delivery.release, changes)

    def shut_down(self) -> None:
        """Free the buffers and close the destinations, after what is queued."""
        self._preparer.submit(self._shut_down)

    def _open(self, clip: OpenClip, described: dict[CanvasGroup, Clip]) -> None:
        if clip in self._open_files:  # the second try after a Ctrl-C
            return
        # Clips of different envs overlap, so the scales go by rounds in which each has ended.
        if self._round.isdisjoint(self._open_files):
            self._painter.start_clip()
            self._round = {*self._open_files, clip}
        alone = clip.env is None and len(described) == 1
        opened = self._open_files[clip] = {}
        for group, first in described.items():
            files = self._delivery.open(first)
            stream = Stream(first.height, first.width, first.fps, alone, may_leave_nvenc=True)
            writer = ClipWriter(files, stream, self._settings.encodings)
            busy = [file.encoder for file in self._every_open_file()]
            encoder = min(self._encoders, key=busy.count)
            opened[group] = _OpenFile(files, writer, encoder, set(range(len(group.shown))))
            for format, fps in (target.kind for target in files.targets):
                if format == "gif":
                    self._problems.warn_once(gif_rate_warning(fps or first.fps))
                elif format == "mp4" and "264" in (self._settings.encoding.codec or "libx264"):
                    self._problems.warn_once(size_warning(stream))

    def _write(self, group: CanvasGroup, slot: Slot, clips: Sequence[OpenClip], done: Done) -> None:
        cleanups = [slot.release, done]
        work: dict[Worker, list[tuple[ClipWriter, Tensor, Tensor | None]]] = {}
        try:
            slot.wait()
            opened = [self._open_files[clip][group] for clip in clips]
            # With only a window to feed, a backlog is skipped so that the env never waits.
            is_used = self._delivery.has_files or clips is self._newest
            frames: Sequence[Tensor] = [slot.frame] * len(clips)
            yuvs: Sequence[Tensor | None] = [None] * len(clips)
            if slot.is_yuv:
                frames = yuvs = slot.frame.unbind()
                for file, yuv in zip(opened, frames, strict=True):
                    height = file.files.clip.height
                    _note_lit(file, group, yuv[:height].expand(3, -1, -1), BLACK_LUMA)
            elif is_used:
                canvas = self._prepare(group, slot, clips, opened, cleanups)
                frames = canvas.chunk(len(clips), 1)
                if self._yuv_encoding:
                    with one_torch_thread():
                        yuvs = self.as_yuv(canvas, len(clips)).unbind()
            oldest = next(self._every_open_file())
            for file, frame, converted in zip(opened, frames, yuvs, strict=True):
                if is_used and file is oldest:
                    self._delivery.show(frame)
                work.setdefault(file.encoder, []).append((file.writer, frame, converted))
        finally:
            encoders_left = iter(range(len(work) - 1, -1, -1))
            for encoder, share in work.items():
                encoder.submit(_encode, share, encoders_left, cleanups)
            for cleanup in () if work else cleanups:
                cleanup()
        self._delivery.note_progress()

    def _prepare(
        self,
        group: CanvasGroup,
        slot: Slot,
        clips: Sequence[OpenClip],
        opened: Sequence[_OpenFile],
        cleanups: list[Done],
    ) -> Tensor:
        """The canvas with its channels first and its overlays."""
        canvas, layout = slot.frame, group.layout
        # Overlays need a copy, or they would mark the parts of the slot that no tile covers.
        if not canvas.is_contiguous() or self._settings.overlays:
            canvas = self._planar_copy(canvas, cleanups)
        if any(file.black for file in opened):
            for file, frame in zip(opened, canvas.chunk(len(clips), 1), strict=True):
                _note_lit(file, group, frame, 0)
        if self._settings.overlays:
            has_own_rows = clips[0].env is None or len(slot.values["env"]) == len(clips)
            rows = slice(layout.count) if has_own_rows else [clip.row for clip in clips]
            values = {name: np.asarray(column)[rows] for name, column in slot.values.items()}
            with one_torch_thread():
                self._painter.draw(canvas, group, values)
        return canvas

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

    def _close(self, clip: OpenClip, ending: Ending, done: Done) -> None:
        try:
            opened = self._open_files.pop(clip, {})
            for file in opened.values():
                file.encoder.submit(file.writer.close)
            cameras = {file.files: file.encoder.mark() for file in opened.values()}
            self._delivery.finish(cameras, ending)
            for group, file in opened.items():
                for picture in sorted(file.black) if self._delivery.has_files else ():
                    self._problems.warn_once(
                        f"{group.shown[picture].key!r} is black throughout a clip. That usually "
                        "means a broken headless renderer: try MUJOCO_GL=egl or osmesa, or "
                        "xvfb-run."
                    )
        finally:
            self._delivery.worker.submit(done)

    def _shut_down(self) -> None:
        for clip in list(self._open_files):  # a Ctrl-C came just as it was opened
            self._close(clip, Ending({"complete": False}), lambda: None)
        for _ in [self._buffers.get() for _ in range(_PLANAR_BUFFERS)]:
            self._buffers.put(np.empty(0, np.uint8))
        self._delivery.close_destinations()

    def _every_open_file(self) -> Iterator[_OpenFile]:
        """Oldest first."""
        return (file for files in self._open_files.values() for file in files.values())


def _note_lit(file: _OpenFile, group: CanvasGroup, frame: Tensor, black: int) -> None:
    layout = group.layout
    file.black -= {i for i in file.black if layout.tiles(frame, layout.places[i]).amax() > black}


def _encode(
    share: list[tuple[ClipWriter, Tensor, Tensor | None]],
    encoders_left: Iterator[int],
    cleanups: list[Done],
) -> None:
    """Write one encoder's share of a canvas. The last to finish gives the memory back."""
    try:
        for writer, frame, yuv in share:
            writer.write(frame, yuv)
    finally:
        if next(encoders_left) == 0:
            for cleanup in cleanups:
                cleanup()
