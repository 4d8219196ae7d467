"""A bounded ring of reused canvases, and their way from the device to the host."""

from __future__ import annotations

import queue
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

RING_BYTES = 64 * 2**20
MAX_CAPTURE_BYTES = 512 * 2**20
_MIN_SLOTS = 2  # one to draw in while the worker reads the other
_MAX_SLOTS = 256


@dataclass(eq=False)
class Slot:
    """One frame in flight. After `Ring.send`, `frame` and `readings` are the worker's to read."""

    canvas: Tensor
    host: Tensor | None = None
    frame: Tensor = field(init=False)
    readings: dict[Any, Tensor] = field(default_factory=dict)
    arrived: torch.cuda.Event | None = None

    def wait(self) -> None:
        if self.arrived is not None:
            self.arrived.synchronize()


class Ring:
    """Lends `[3, H, W]` canvases, made as needed up to `slots`. After that the borrower waits."""

    def __init__(self, make_canvas: Callable[[], Tensor], slots: int, to_host: bool = True) -> None:
        self._make_canvas = make_canvas
        self._to_host = to_host
        self._capacity = max(_MIN_SLOTS, min(_MAX_SLOTS, slots))
        self._made = 0
        self._free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
        self._stream: torch.cuda.Stream | None = None

    @property
    def in_flight(self) -> int:
        return self._made - self._free.qsize()

    def acquire(self) -> Slot:
        if self._made == self._capacity or not self._free.empty():
            return self._free.get()
        # A buffer made during evaluation must still be writable during training.
        with torch.inference_mode(False):
            slot = Slot(self._make_canvas())
            if self._to_host and slot.canvas.is_cuda:
                slot.host = torch.empty(
                    slot.canvas.numel(), dtype=torch.uint8, device="cpu", pin_memory=True
                )
        self._made += 1
        return slot

    def release(self, slot: Slot) -> None:
        self._free.put(slot)

    def send(self, slot: Slot, frame: Tensor, readings: Mapping[Any, Tensor]) -> None:
        """Start moving `frame`, the used part of the slot's canvas, and `readings` to the host."""
        if not frame.is_cuda:
            slot.frame = frame.cpu()
            slot.readings = {name: value.cpu() for name, value in readings.items()}
            return
        drawing = torch.cuda.current_stream(frame.device)
        if self._stream is None:
            self._stream = torch.cuda.Stream(frame.device)
        # These go on the stream that made them, so the allocator cannot reuse them too early.
        slot.readings = {
            name: value.to("cpu", non_blocking=True) for name, value in readings.items()
        }
        self._stream.wait_stream(drawing)
        slot.frame = frame
        if slot.host is not None:
            # The host buffer is planar, so the GPU does the turn that is slow on a CPU.
            slot.frame = slot.host.narrow(0, 0, frame.numel()).view(frame.shape)
            with torch.cuda.stream(self._stream):
                slot.frame.copy_(frame, non_blocking=True)
        slot.arrived = torch.cuda.Event(blocking=True)  # the worker sleeps instead of spinning
        slot.arrived.record(self._stream)
