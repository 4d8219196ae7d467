"""Keeping a recording's work on each GPU in order, whichever thread or stream asks for it."""

from __future__ import annotations

import contextlib

import torch


class Streams:
    """The stream that the env last used, on each GPU that holds a history or a block."""

    def __init__(self) -> None:
        self.newest: dict[torch.device, torch.cuda.Stream] = {}

    def add(self, device: torch.device) -> None:
        if _has_streams(device) and device not in self.newest:
            self.newest[device] = torch.cuda.current_stream(device)

    def follow_env(self) -> None:
        """For the env's own calls. If it has moved to another stream, that waits for the last."""
        for device, last in self.newest.items():
            if (current := torch.cuda.current_stream(device)) != last:
                current.wait_stream(last)
                self.newest[device] = current

    def of_env(self) -> contextlib.ExitStack:
        """For all other calls, whose work then lies between that of two steps."""
        stack = contextlib.ExitStack()
        for stream in self.newest.values():
            stack.enter_context(torch.cuda.stream(stream))
        return stack


def _has_streams(device: torch.device) -> bool:
    return device.type == "cuda"
