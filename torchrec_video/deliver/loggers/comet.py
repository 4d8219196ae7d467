"""Comet."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torchrec_video.deliver.loggers.base import LoggerDestination, ReadThrough
from torchrec_video.deliver.loggers.keys import file_key
from torchrec_video.deliver.protocol import RunFinished
from torchrec_video.stored.clip import Clip, caption


class CometDestination(LoggerDestination):
    """Logs the file, and leaves the experiment's current step where it was."""

    def choose_format(self, asked: str) -> str:
        return "gif" if asked in ("gif", "png") else "mp4"  # it takes no WebM

    def send(self, path: Path, key: str, clip: Clip) -> None:
        experiment = self.logger
        if experiment.disabled:
            return
        if not experiment.alive:
            raise RunFinished("the experiment has ended")
        asset = type(experiment).log_video(
            _AtStep(experiment, clip.step),
            str(path),
            name=f"{file_key(key)}.{self.format}",
            step=clip.step,
            metadata={"caption": caption(clip)},
        )
        if asset is None:
            raise OSError("Comet turned the file down, and its log says why.")


class _AtStep(ReadThrough):
    """`log_video` makes its step that of the user's next metrics, unless it is called on this."""

    def __init__(self, experiment: Any, step: int) -> None:
        super().__init__(experiment)
        self._clip_step = step

    def _set_step(self, step: int) -> None:
        pass

    def _get_asset_upload_step(self) -> int:
        return self._clip_step
