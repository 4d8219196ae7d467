"""The thread that finishes frames, shows them in any window and hands them to the encoders."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from torchrec_video.compose.canvas import Picture, blank_canvas, tile
from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.compose.overlays.painter import Overlay, Painter
from torchrec_video.compose.yuv import BLACK_LUMA
from torchrec_video.deliver.delivery import Delivery, Ending
from torchrec_video.deliver.protocol import ClipFiles, grid_cells
from torchrec_video.encode.encoder_pool import Done, EncoderPool, after_all
from torchrec_video.encode.encoding import Encoding, Stream, size_warning, uses_nvenc
from torchrec_video.encode.frame_pool import Slot
from torchrec_video.encode.images import gif_rate_warning
from torchrec_video.stored.clip import Clip
from torchrec_video.threads.backlog import Backlog
from torchrec_video.threads.native import one_torch_thread
from torchrec_video.threads.problems import Problems, is_gpu_failure
from torchrec_video.threads.worker import Worker

BACKLOG_BYTES = 32 * 2**20
_BACKLOG_SECONDS = 1.0
Task = Callable[[], None]


class NewClip(Hashable, Protocol):
    """The timeline's open clip. Once it has opened, it is only a key here."""

    episode_id: str | None
    is_snapshot: bool


@dataclass(eq=False)
class OpenFile:
    """One camera group of an open clip. It stays on one encoder, so its frames keep their order."""

    files: ClipFiles
    encoder: Worker
    black: set[int]  # the pictures that have been black so far
    lacks_frames: bool = False


class Preparer:
    """The env's thread calls `submit` and `count`. The other methods are the tasks."""

    def __init__(
        self,
        overlays: Sequence[Overlay],
        encodings: Mapping[str, Encoding],
        delivery: Delivery,
        problems: Problems,
    ) -> None:
        self.pool = EncoderPool(encodings, problems)
        self.painter = Painter(overlays, problems)
        self.needs = self.painter.needs
        self.has_overlays = bool(overlays)
        self.needs_only_yuv = (
            self.pool.takes_yuv and delivery.formats == encodings.keys() and not overlays
        )
        mp4 = encodings.get("mp4", Encoding())
        takes_cuda = uses_nvenc(mp4) and mp4.backend == "torchcodec" and delivery.formats == {"mp4"}
        self.needs_host = self.has_overlays or not takes_cuda
        self.frame_backlog = Backlog(256, BACKLOG_BYTES, _BACKLOG_SECONDS, first_items=8)
        # Ending a clip costs more than a frame, and lasts until the clip is in its folder.
        self.clip_backlog = Backlog(1024, seconds=_BACKLOG_SECONDS, first_items=65)
        self.worker = Worker("prepare", problems)
        self._encodings, self._delivery, self._problems = encodings, delivery, problems
        self._open_files: dict[Any, dict[Any, OpenFile]] = {}
        self._round: set[Hashable] = set()
        self._newest: object = None  # the last tasks with frames that were submitted
        self._is_newest = True
        self._used: set[Worker] = set()  # the encoders that the current tasks have given frames to
        self._cleanups: list[Done] = []

    @property
    def is_full(self) -> bool:
        return self.frame_backlog.is_full or self.clip_backlog.is_full

    def submit(self, tasks: collections.deque[Task], size: int) -> None:
        """The tasks' frames take `size` bytes."""
        self._newest = tasks if size else self._newest
        self.worker.submit(self._run, tasks, [self.frame_backlog.ticket(size)] * bool(size))

    def count(self, size: int, closes: int) -> None:
        if size:
            self.frame_backlog.count(size)
        for _ in range(closes):
            self.clip_backlog.count()

    def open(self, clip: NewClip, described: dict[CanvasGroup, Clip]) -> None:
        # Clips of different envs overlap, so the scales go by rounds in which each has ended.
        if self._round.isdisjoint(self._open_files):
            self.painter.start_clip()
            self._round = {*self._open_files, clip}
        opened = self._open_files[clip] = {}
        for group, first in described.items():
            alone = first.env is None and len(described) == 1
            stream = Stream(first.height, first.width, first.fps, alone, self._problems.warn_once)
            destinations = self._delivery.destinations
            files = ClipFiles(first, destinations, stream, self._encodings, self._problems)
            files.grid = grid_cells(first, group.layout)
            if clip.episode_id:
                for target in files.targets:
                    target.note_episode(first, clip.episode_id)
            self._delivery.open(files)
            busy = [file.encoder for file in self._every_open_file()]
            encoder = min(self.pool.workers, key=busy.count)
            opened[group] = OpenFile(files, encoder, set(range(len(group.shown))))
            for format, fps in (target.kind for target in files.targets):
                if format == "gif":
                    self._problems.warn_once(gif_rate_warning(fps or first.fps))
                elif format == "mp4" and "264" in (self._encodings["mp4"].codec or "libx264"):
                    self._problems.warn_once(size_warning(stream))

    def write(
        self,
        group: CanvasGroup,
        slot: Slot,
        cells: Mapping[Any, int],
        values: FrameValues,
        places: list[int] | None,
    ) -> None:
        """A grid's frame, or some clips' `cells` of a stack, with their `values` at `places`."""
        slot.clips_left -= len(cells)
        self._cleanups += [] if slot.clips_left else [slot.release]
        slot.wait()
        files, canvas = [self._open_files[clip][group] for clip in cells], slot.frame
        for index, file in enumerate(files):
            if file.files.numbers:
                file.files.numbers.add(values, places[index] if places else None)
        if len(cells) < slot.clips:
            parts = canvas.chunk(slot.clips, 0 if slot.is_yuv else 1)
            canvas = torch.cat([parts[cell] for cell in cells.values()], 0 if slot.is_yuv else 1)
        if not slot.is_yuv:
            own = values
            if places is not None and self.has_overlays:
                own = {name: x[places] for name, x in values.items()}
            return self._finish(group, canvas, files, own)
        for file, yuv in zip(files, canvas, strict=True):
            _note_lit(file, group, yuv[: file.files.clip.height].expand(3, -1, -1), BLACK_LUMA)
        return self._encode(files, canvas.unbind(), canvas.unbind())

    def write_past(self, clip: Hashable, pictures: Sequence[Picture], values: FrameValues) -> None:
        """Make a frame of pictures that have left the history."""
        for group, file in self._open_files[clip].items():
            with one_torch_thread():
                canvas = blank_canvas(group.layout.size, group.interleaved, torch.device("cpu"))
                tile(canvas, group.layout, pictures[group.pictures])
            if file.files.numbers:
                file.files.numbers.add(values, None)
            self._finish(group, canvas, [file], values)

    def close(self, clip: NewClip, ending: Ending, done: Done) -> None:
        try:
            opened = self._open_files.pop(clip, {})
            for file in opened.values():
                file.encoder.submit(file.files.close)
                if file.lacks_frames:
                    ending = ending._replace(fields=ending.fields | {"complete": False})
            self._delivery.finish(
                {file.files: file.encoder.mark() for file in opened.values()}, ending
            )
            for group, file in opened.items():
                for picture in sorted(file.black) if self._delivery.has_files else ():
                    self._problems.warn_once(
                        f"{group.shown[picture].key!r} is black throughout a clip. That usually "
                        "means a broken headless renderer: try MUJOCO_GL=egl or osmesa, or "
                        "xvfb-run."
                    )
        finally:
            self._delivery.worker.submit(done)

    def shut_down(self) -> None:
        """Free the buffers and close the destinations."""
        for clip in list(self._open_files):  # an interrupt took its end
            self.close(clip, Ending({"complete": False}), lambda: None)
        self.pool.free_buffers()
        self._delivery.close()
        for destination in self._delivery.destinations:
            destination.close()

    def _run(self, tasks: collections.deque[Task], cleanups: list[Done]) -> None:
        if not tasks:
            return
        self._is_newest, self._used, self._cleanups = tasks is self._newest, set(), cleanups
        while tasks:
            try:
                tasks.popleft()()
            except Exception as error:
                self._problems.add(error)
                if is_gpu_failure(error):
                    for file in self._every_open_file():
                        file.lacks_frames = True
        after_all(self._used, cleanups)
        self._cleanups = []
        self._delivery.note_progress()

    def _finish(
        self, group: CanvasGroup, canvas: Tensor, files: list[OpenFile], values: FrameValues
    ) -> None:
        """Turn the canvas's channels first, paint its overlays and pass its frames on."""
        # With only a window to feed, a backlog is skipped so that the env never waits.
        if not (self._delivery.has_files or self._is_newest):
            return self._encode(files, [canvas] * len(files), [None] * len(files))
        cleanups = []
        try:
            # Overlays need a copy, or they would mark the parts of a slot that no tile covers.
            if not canvas.is_contiguous() or self.has_overlays:
                canvas, give_back = self.pool.planar_copy(canvas)
                cleanups.append(give_back)
            frames, yuvs = canvas.chunk(len(files), 1), [None] * len(files)
            for file, frame in zip(files, frames, strict=True):
                _note_lit(file, group, frame, 0)
            if self.has_overlays:
                with one_torch_thread():
                    self.painter.paint(canvas, group, values)
            if self.pool.takes_yuv:
                with one_torch_thread():
                    yuvs = self.pool.as_yuv(canvas, len(files)).unbind()  # type: ignore[assignment]
            if (oldest := next(self._every_open_file())) in files:
                for destination in self._delivery.destinations:
                    destination.show(frames[files.index(oldest)], self._problems)
            return self._encode(files, frames, yuvs)
        finally:
            if cleanups:
                after_all({file.encoder for file in files}, cleanups)

    def _encode(
        self, files: list[OpenFile], frames: Sequence[Tensor], yuvs: Sequence[Tensor | None]
    ) -> None:
        for file, frame, yuv in zip(files, frames, yuvs, strict=True):
            file.encoder.submit(file.files.writer.write, frame, yuv)
            self._used.add(file.encoder)

    def _every_open_file(self) -> Iterator[OpenFile]:
        """Oldest first."""
        return (file for files in self._open_files.values() for file in files.values())


def _note_lit(file: OpenFile, group: CanvasGroup, frame: Tensor, black: int) -> None:
    layout = group.layout
    file.black -= {i for i in file.black if layout.tiles(frame, layout.places[i]).amax() > black}
