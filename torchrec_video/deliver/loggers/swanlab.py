"""SwanLab."""

from __future__ import annotations

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torchrec_video.deliver.loggers.base import FileLoggerDestination, ReadThrough
from torchrec_video.deliver.loggers.keys import file_key, unrepeated
from torchrec_video.deliver.protocol import RunFinished
from torchrec_video.stored.clip import Clip, caption

_MAX_BYTES = 50 * 2**20  # SwanLab drops a larger file, and only prints that


class SwanlabDestination(FileLoggerDestination):
    """Logs the file, and leaves the user's automatic step where it was."""

    def check(self) -> None:
        import swanlab

        if not all(hasattr(self.logger, name) for name in ("_log_impl", "_api_lock", "alive")):
            raise ImportError(
                f"SwanLab {swanlab.__version__} lacks what the recorder logs through. Run `pip "
                "install 'swanlab==0.10.*'`, or record to a folder."
            )

    def send(self, path: Path, key: str, clip: Clip) -> None:
        import swanlab

        run = self.logger
        if path.stat().st_size > _MAX_BYTES:
            raise OSError("SwanLab takes at most 50 MiB. Lower video_length or max_size.")
        video = swanlab.Video(str(path), caption=caption(clip)) if run.alive else None
        with run._api_lock:
            if not run.alive:
                raise RunFinished("the run has finished")
            key = unrepeated(run.id, file_key(key), clip.step)
            type(run)._log_impl(_KeepingItsStep(run), {key: video}, clip.step)


class _KeepingItsStep(ReadThrough):
    """A step given to `log` becomes the run's automatic one, unless it is logged through this."""

    def __init__(self, run: Any) -> None:
        super().__init__(run)
        self._ctx = SimpleNamespace(next_step=lambda step: step)
