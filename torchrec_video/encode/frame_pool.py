"""Reused canvases, and their way from the device to the host."""

from __future__ import annotations

import collections
import math
import weakref

import torch
from torch import Tensor

from torchrec_video.compose.canvas import blank_canvas
from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.threads.streams import Arrival, on_stream


class FramePool:
    """Lends slots, and makes one when none is free. The encoders' backlog bounds their number."""

    def __init__(self, group: CanvasGroup, needs_host: bool, spare_bytes: int) -> None:
        self._group = group
        self._is_pinned = needs_host and group.device.type == "cuda"
        self._stream = torch.cuda.Stream(group.device) if group.device.type == "cuda" else None
        spare = 3 + spare_bytes // (3 * math.prod(group.layout.size))
        self._free: collections.deque[Slot] = collections.deque(maxlen=spare)

    def take(self) -> Slot:
        if self._free:
            return self._free.pop()
        group, host = self._group, None
        # A buffer made during evaluation must still be writable during training.
        with torch.inference_mode(False):
            canvas = blank_canvas(group.layout.size, group.interleaved, group.device)
            if self._is_pinned:
                host = torch.empty(canvas.numel(), dtype=torch.uint8, device="cpu", pin_memory=True)
        return Slot(canvas, host, self._stream, self._free)


class Slot:
    """A `[3, H, W]` uint8 canvas. After `send` and `wait`, `frame` can be read."""

    def __init__(
        self,
        canvas: Tensor,
        host: Tensor | None,
        stream: torch.cuda.Stream | None,
        free: collections.deque[Slot],
    ) -> None:
        self.canvas, self.nbytes = canvas, canvas.numel()
        self._host = host
        self._stream = stream
        self._free = weakref.ref(free)  # no cycle, so a closed recorder's memory goes at once
        self._arrival: Arrival | None = None

    def send(self, frame: Tensor, clips: int, is_yuv: bool = False) -> None:
        """Start moving `frame`, made from the canvas, to the host. So many clips are on it."""
        self.is_yuv, self._source = is_yuv, frame  # its memory must outlast the copy
        self.clips = self.clips_left = clips
        if self._stream is None:
            self.frame = frame.cpu()
            return
        self._stream.wait_stream(torch.cuda.current_stream(frame.device))
        self.frame = frame
        if self._host is not None:
            # The host buffer is planar, so the GPU reorders the channels, which is slow on a CPU.
            self.frame = self._host.narrow(0, 0, frame.numel()).view(frame.shape)
            with on_stream(self._stream):
                self.frame.copy_(frame, non_blocking=True)
        self._arrival = Arrival(self._stream)

    def wait(self) -> None:
        if self._arrival is not None:
            self._arrival.wait(in_background=True)

    def release(self) -> None:
        if (free := self._free()) is not None:
            free.append(self)
