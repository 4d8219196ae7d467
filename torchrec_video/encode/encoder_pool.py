"""The threads that encode frames, and the buffers that frames wait in."""

from __future__ import annotations

import functools
import queue
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.yuv import to_yuv420
from torchrec_video.encode.cores import usable_cores
from torchrec_video.encode.encoding import Encoding, padded_size, takes_yuv
from torchrec_video.threads.problems import Problems
from torchrec_video.threads.worker import Worker

_MAX_ENCODERS = 8
_PLANAR_BUFFERS = 3
Done = Callable[[], None]


class EncoderPool:
    """For the one thread that feeds the encoders."""

    def __init__(self, encodings: Mapping[str, Encoding], problems: Problems) -> None:
        videos = list(encodings.values())
        # Else each writer pads and converts for itself.
        is_one_size = len({padded_size(encoding, 1, 1) for encoding in videos}) == 1
        self.takes_yuv = is_one_size and all(map(takes_yuv, videos))
        self.workers = [
            Worker(f"encode {n}", problems) for n in range(min(_MAX_ENCODERS, usable_cores()))
        ]
        self._videos = videos
        self._buffers: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()
        for _ in range(_PLANAR_BUFFERS):
            self._buffers.put(np.empty(0, np.uint8))

    def as_yuv(self, canvas: Tensor, clips: int) -> Tensor:
        """A frame for each of the clips that are stacked on the canvas, on its own device."""
        frames = canvas.unflatten(1, (clips, -1)).transpose(0, 1)
        return to_yuv420(frames, padded_size(self._videos[0], *frames.shape[2:]))

    def planar_copy(self, frame: Tensor) -> tuple[Tensor, Done]:
        """This waits for a free buffer. The function gives it back."""
        if not frame.is_cpu:
            return frame.clone(memory_format=torch.contiguous_format), lambda: None
        buffer = self._buffers.get()
        if len(buffer) < frame.numel():
            buffer = np.empty(frame.numel(), np.uint8)
        planar = buffer[: frame.numel()].reshape(frame.shape)
        np.copyto(planar, frame.numpy())  # twice as fast as torch at this
        return torch.from_numpy(planar), functools.partial(self._buffers.put, buffer)

    def free_buffers(self) -> None:
        for _ in [self._buffers.get() for _ in range(_PLANAR_BUFFERS)]:
            self._buffers.put(np.empty(0, np.uint8))


def after_all(workers: Collection[Worker], tasks: Sequence[Done]) -> None:
    """The last of the workers to finish what it has queued runs the tasks."""
    others_left = iter(range(max(0, len(workers) - 1), -1, -1))
    for worker in workers:
        worker.submit(_run_if_last, others_left, tasks)
    if not workers:
        _run_if_last(others_left, tasks)


def _run_if_last(others_left: Iterator[int], tasks: Sequence[Done]) -> None:
    for task in () if next(others_left) else tasks:
        task()
