"""Weights & Biases."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from torchrec_video.clip import Clip, caption
from torchrec_video.deliver.loggers.base import FileLoggerDestination, file_key


class WandbDestination(FileLoggerDestination):
    """Adds clips to the run's open row, on a step axis of their own.

    Committing a row would advance wandb's step, after which it drops what the user logs at the
    old one. So a clip shows up with the user's next `log`, or at `finish`.
    """

    needs = "wandb", "wandb"

    def __init__(self, logger: Any, prefix: str, format: str) -> None:
        super().__init__(logger, prefix, format)
        self._row = -1
        self._in_row: dict[str, list[Any]] = {}

    def send(self, path: Path, key: str, clip: Clip) -> None:
        import wandb

        run = getattr(self.logger, "experiment", self.logger)
        key = file_key(key)
        run.define_metric(f"{key}/step", hidden=True)
        run.define_metric(key, step_metric=f"{key}/step")
        if (row := run.step) != self._row:
            self._row, self._in_row = row, {}
        # A row keeps one value for a key, so its clips go in as a list.
        videos = self._in_row.setdefault(key, [])
        videos.append(wandb.Video(str(path), caption=caption(clip), format=self.format))
        value = videos[0] if len(videos) == 1 else list(videos)
        run.log({key: value, f"{key}/step": clip.step}, commit=False)
