"""Keeping a recording's work on each GPU in order, whichever thread or stream asks for it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from torchrec_video.threads.native import allow_beside_graph_capture


@contextlib.contextmanager
def on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Queue work on this stream, and touch no other GPU.

    Leaving `torch.cuda.stream` alone would make a context on the thread's earlier device.
    """
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        yield


class Arrival:
    """Tells when the work that is now queued on a stream is over."""

    __slots__ = "_device", "_event"

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._device = stream.device
        self._event = torch.cuda.Event(blocking=True)  # a wait sleeps instead of spinning
        self._event.record(stream)

    def has_passed(self) -> bool:
        return self._event.query()

    def wait(self, in_background: bool = False) -> None:
        if in_background:
            allow_beside_graph_capture()
        with torch.cuda.device(self._device):  # a new thread begins on GPU 0
            self._event.synchronize()


class Streams:
    """The stream that the env last used, on each GPU that holds a history or a block."""

    def __init__(self) -> None:
        self.newest: dict[torch.device, torch.cuda.Stream] = {}
        self._has_env_moved = False

    def add(self, device: torch.device) -> None:
        if device.type == "cuda" and device not in self.newest:
            self.newest[device] = torch.cuda.current_stream(device)

    def follow_env(self) -> None:
        """For the env's own calls. If it has moved to another stream, that waits for the last."""
        for device, last in self.newest.items():
            if (current := torch.cuda.current_stream(device)) != last:
                current.wait_stream(last)
                self.newest[device], self._has_env_moved = current, True

    def before_freeing(self) -> None:
        """Wait if the env has changed its stream. torch lends freed memory on the first at once."""
        for stream in self.newest.values() if self._has_env_moved else ():
            Arrival(stream).wait()

    def of_env(self) -> contextlib.ExitStack:
        """For all other calls, whose work then lies between that of two steps."""
        stack = contextlib.ExitStack()
        for stream in self.newest.values():
            stack.enter_context(on_stream(stream))
        return stack
