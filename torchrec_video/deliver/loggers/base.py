"""What all loggers share: a temporary file, and a key for each env and camera."""

from __future__ import annotations

import importlib.util
import inspect
import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from torchrec_video.deliver import names
from torchrec_video.deliver.loggers.keys import file_key, unrepeated
from torchrec_video.deliver.protocol import Destination, Target
from torchrec_video.encode.spool import load_spool
from torchrec_video.stored.clip import Clip

MAX_KEPT_BYTES = 256 * 2**20
_MAX_CAUSE_BYTES = 128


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
        self.fps = _own_fps(logger)
        self._prefix = prefix
        self._folder: Path | None = None
        self._numbers = itertools.count()
        self._kept: dict[Path, int] = {}  # the clips that it failed to take, and their sizes

    def __str__(self) -> str:
        return type(self.logger).__name__

    def choose_format(self, asked: str) -> str:
        return "npy"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        """Raise unless the backend now has the clip."""
        video, fps = load_spool(path, clip), self.fps or clip.fps
        self.logger.log_video(name=key, video=video, step=clip.step, fps=fps)

    def open(self, clip: Clip) -> LoggerTarget:
        handle, path = tempfile.mkstemp(f".{self.format}", "torchrec_video_")
        os.close(handle)
        return LoggerTarget(self, Path(path))

    def key(self, clip: Clip) -> str:
        env = None if clip.env is None else f"env{clip.env}"
        # An event has one key for all envs, as there may be thousands.
        cause = clip.cause and names.safe_name(clip.cause, _MAX_CAUSE_BYTES)  # an env chose it
        parts = self._prefix, clip.tag, clip.event or env, cause, clip.camera
        return "/".join(filter(None, parts))

    def keep(self, path: Path, clip: Clip) -> Path:
        """Move a clip that the logger did not take to where the others are."""
        if sum(self._kept.values()) >= MAX_KEPT_BYTES:
            self._kept = {kept: size for kept, size in self._kept.items() if kept.exists()}
        if sum(self._kept.values()) >= MAX_KEPT_BYTES:
            path.unlink()
            if clip.path is not None:
                return clip.path
            raise OSError(
                f"The clip is not kept, because {self._folder} already holds "
                f"{MAX_KEPT_BYTES >> 20} MiB of earlier ones. Move those, or add a folder to to=."
            )
        if self._folder is None or not self._folder.is_dir():
            self._folder = Path(tempfile.mkdtemp(prefix="torchrec_video_"))
        name = f"{next(self._numbers):06d}_{names.safe_name(self.key(clip))}_step{clip.step}"
        path = path.replace(self._folder / f"{name}.{self.format}")
        self._kept[path] = max(path.stat().st_size, 2**16)  # this bounds their number too
        return path


class FileLoggerDestination(LoggerDestination):
    """A backend that takes any file that a browser plays."""

    def choose_format(self, asked: str) -> str:
        return "gif" if asked == "png" else asked


class ServiceDestination(LoggerDestination):
    """A TorchRL logger in another process. It takes tensors, and may name a file after the key."""

    def send(self, path: Path, key: str, clip: Clip) -> None:
        run = os.path.abspath(self.logger.log_dir or ""), self.logger.exp_name
        super().send(path, unrepeated(run, file_key(key), clip.step), clip)


class ProcessDestination(ServiceDestination):
    """A logger process on this machine, to which torch passes the clip through shared memory."""

    shared_memory = Path("/dev/shm")

    def send(self, path: Path, key: str, clip: Clip) -> None:
        size = path.stat().st_size
        if self.shared_memory.is_dir() and size > shutil.disk_usage(self.shared_memory).free:
            raise OSError(
                f"its {size >> 20} MiB of raw frames do not fit in {self.shared_memory}. Enlarge "
                "that (docker run --shm-size), lower video_length or max_size, or use a logger in "
                "this process."
            )
        super().send(path, key, clip)


class LoggerTarget(Target):
    """A clip in a temporary folder, until its logger has it."""

    destination: LoggerDestination

    def deliver(self, clip: Clip) -> None:
        self.destination.send(self.path, self.destination.key(clip), clip)
        self.discard()

    def keep_undelivered(self, clip: Clip) -> Path:
        return self.destination.keep(super().keep_undelivered(clip), clip)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


class ReadThrough:
    """Reads a run's attributes and keeps its own writes, so the user's automatic step stays put."""

    def __init__(self, run: Any) -> None:
        self._run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._run, name)


def _own_fps(logger: Any) -> float | None:
    """The `video_fps` of a TorchRL logger, unless that is still its class's default."""
    fps: Any = getattr(logger, "__dict__", {}).get("video_fps")
    for parent in type(logger).__mro__:
        if fps and parent.__module__.startswith("torchrl.") and "__init__" in vars(parent):
            default = inspect.signature(vars(parent)["__init__"]).parameters.get("video_fps")
            return None if default is None or fps == default.default else float(fps)
    return None
