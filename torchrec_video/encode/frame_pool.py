"""Reused canvases, and their way from the device to the host."""

from __future__ import annotations

import collections
import math
import weakref
from typing import Any

import torch
from torch import Tensor

from torchrec_video.compose.canvas import blank_canvas
from torchrec_video.compose.groups import CanvasGroup
from torchrec_video.compose.overlays.values import FrameValues
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.threads.native import allow_beside_graph_capture


class FramePool:
    """Lends slots, and makes one when none is free. The encoders' backlog bounds their number."""

    def __init__(self, group: CanvasGroup, needs_host: bool, spare_bytes: int) -> None:
        self._group = group
        self._is_pinned = needs_host and group.device.type == "cuda"
        self._stream = torch.cuda.Stream(group.device) if group.device.type == "cuda" else None
        # A clip from the history takes many slots at once, and most are then given up.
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
    """A `[3, H, W]` uint8 canvas. After `send` and `wait`, `frame` and `values` can be read."""

    def __init__(
        self,
        canvas: Tensor,
        host: Tensor | None,
        stream: torch.cuda.Stream | None,
        free: collections.deque[Slot],
    ) -> None:
        self.canvas = canvas
        self._host = host
        self._stream = stream
        self._free = weakref.ref(free)  # no cycle, so a closed recorder's memory goes at once
        self._arrived: torch.cuda.Event | None = None
        self._copies: dict[Any, HostCopy] = {}
        self.values: FrameValues = {}

    def send(self, frame: Tensor, values: FrameValues, is_yuv: bool = False) -> None:
        """Start moving `frame`, made from the canvas, and `values` to the host."""
        self.is_yuv, self._source = is_yuv, frame  # its memory must outlast the copy
        self.values, self._copies = {}, {}
        for name, value in values.items():
            if not isinstance(value, Tensor) or value.is_cpu:
                self.values[name] = value
            elif value.device == frame.device and self._stream is not None:
                # On the stream that made them, so the allocator cannot reuse them too early.
                self.values[name] = value.to("cpu", non_blocking=True)
            else:  # a policy on another device than the pixels
                self._copies[name] = HostCopy(value)
        if self._stream is None:
            self.frame = frame.cpu()
            return
        self._stream.wait_stream(torch.cuda.current_stream(frame.device))
        self.frame = frame
        if self._host is not None:
            # The host buffer is planar, so the GPU reorders the channels, which is slow on a CPU.
            self.frame = self._host.narrow(0, 0, frame.numel()).view(frame.shape)
            with torch.cuda.stream(self._stream):
                self.frame.copy_(frame, non_blocking=True)
        self._arrived = torch.cuda.Event(blocking=True)  # `wait` sleeps instead of spinning
        self._arrived.record(self._stream)

    def wait(self) -> None:
        if self._arrived is not None or self._copies:
            allow_beside_graph_capture()
        if self._arrived is not None:
            self._arrived.synchronize()
        self.values |= {name: copy.get() for name, copy in self._copies.items()}

    def release(self) -> None:
        if (free := self._free()) is not None:
            free.append(self)
