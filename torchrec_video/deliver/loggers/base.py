"""What all loggers share: a temporary file, and a key for each env and camera."""

from __future__ import annotations

import importlib.util
import itertools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from torchrec_video.clip import Clip
from torchrec_video.deliver import names
from torchrec_video.deliver.protocol import Destination, Target
from torchrec_video.encode.spool import load_spool

_MAX_KEY_PART_BYTES = 200


class LoggerDestination(Destination):
    """Any object with `log_video`. Subclasses know a shorter way into their backend."""

    is_logger = True
    needs: ClassVar[tuple[str, str] | None] = None  # the module, and the package that has it

    def __init__(self, logger: Any, prefix: str, format: str) -> None:
        if self.needs and importlib.util.find_spec(self.needs[0]) is None:
            raise ImportError(
                f"{self.needs[0]} is not installed. Run `pip install {self.needs[1]}`."
            )
        self.logger = logger
        self.format = self.choose_format(format)
        self._prefix = prefix
        self._latest: dict[str, tuple[int, int]] = {}

    def __str__(self) -> str:
        return type(self.logger).__name__

    def choose_format(self, asked: str) -> str:
        return "npy"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        self.logger.log_video(name=key, video=load_spool(path), step=clip.step, fps=clip.fps)

    def open(self, clip: Clip) -> LoggerTarget:
        return LoggerTarget(self)

    def key(self, clip: Clip) -> str:
        env = None if clip.env is None else f"env{clip.env}"
        return "/".join(filter(None, (self._prefix, clip.tag, env, clip.camera)))

    def unrepeated(self, key: str, step: int) -> str:
        """`key`, or `key_2` and so on for further clips at a step, where a backend keeps one."""
        last_step, count = self._latest.get(key, (step, 0))
        count = count + 1 if step == last_step else 1
        self._latest[key] = step, count
        return key if count == 1 else f"{key}_{count}"


class FileLoggerDestination(LoggerDestination):
    """A backend that takes any file that a browser plays."""

    def choose_format(self, asked: str) -> str:
        return "gif" if asked == "png" else asked


class ServiceDestination(LoggerDestination):
    """A TorchRL logger in another process. It takes tensors, and may name a file after the key."""

    def send(self, path: Path, key: str, clip: Clip) -> None:
        super().send(path, self.unrepeated(file_key(key), clip.step), clip)


class LoggerTarget(Target):
    """A clip in a temporary folder, until its logger has it."""

    def __init__(self, destination: LoggerDestination) -> None:
        folder = Path(tempfile.mkdtemp(prefix="torchrec_video_"))
        super().__init__(destination, folder / f"clip.{destination.format}")
        self._destination = destination

    def deliver(self, clip: Clip) -> None:
        self._destination.send(self.path, self._destination.key(clip), clip)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.path.parent, ignore_errors=True)


def file_key(key: str) -> str:
    """A key for a backend that makes a path of it."""
    return names.safe_path(key, _MAX_KEY_PART_BYTES).as_posix()


def first_free(key: str, taken: Callable[[str], bool]) -> str:
    """`key`, else `key_2`, `key_3` and so on."""
    numbered = (f"{key}_{count}" for count in itertools.count(2))
    return next(name for name in itertools.chain([key], numbered) if not taken(name))
