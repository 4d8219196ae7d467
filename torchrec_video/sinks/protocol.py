"""What a format and a destination have to provide."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor

from torchrec_video.clip import Clip


class Writer(Protocol):
    """Encodes one clip once, into any number of paths."""

    def write(self, frame: Tensor) -> None:
        """Take a `[3, H, W]` uint8 frame, which is only valid during the call."""

    def close(self) -> None: ...


class Target(Protocol):
    """One clip on its way to one destination."""

    path: Path  # where the writer puts it

    def progress(self, so_far: Callable[[], Clip]) -> None:
        """Note how far the clip has come, in case the process is killed."""

    def deliver(self, clip: Clip) -> Path | None:
        """Hand the finished file over, and return its lasting path if it has one."""

    def discard(self) -> None: ...


class Destination(Protocol):
    """A folder or a logger. Its `str` names it in messages."""

    format: str

    def open(self, clip: Clip) -> Target: ...


@dataclass(frozen=True)
class Stream:
    """What a writer has to know before the first frame."""

    height: int
    width: int
    fps: float
    alone: bool = True  # no other clip of this recorder is open, so it may use several threads
