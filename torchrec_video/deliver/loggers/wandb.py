"""Weights & Biases."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

from torchrec_video.deliver.loggers.base import FileLoggerDestination
from torchrec_video.deliver.loggers.keys import file_key
from torchrec_video.deliver.protocol import RunFinished
from torchrec_video.stored.clip import Clip, caption


class WandbDestination(FileLoggerDestination):
    """Adds clips to the run's open row, on a step axis of their own.

    Committing a row would advance wandb's step, after which it drops what the user logs at the
    old one. So a clip shows up with the user's next `log`, or at `finish`.
    """

    needs = "wandb", "wandb"

    def __init__(self, logger: Any, prefix: str, format: str) -> None:
        super().__init__(logger, prefix, format)
        self._run = getattr(logger, "experiment", logger)
        self._row = vars(self._run).get("_log") or _OpenRow(self._run)

    def send(self, path: Path, key: str, clip: Clip) -> None:
        import wandb

        run, key = self._run, file_key(key)
        try:
            run.define_metric(f"{key}/step", hidden=True)
            run.define_metric(key, step_metric=f"{key}/step")
            # Stored here, so that the user's own `log` never waits for the copy.
            video = wandb.Video(str(path), caption=caption(clip), format=self.format)
            video.bind_to_run(run, key, clip.step)
            self._row.add(key, video.to_json(run), clip.step)
        except wandb.errors.UsageError as error:
            raise RunFinished("the run has finished") from error


class _OpenRow:
    """The clips in a run's uncommitted row, from all recorders.

    A row keeps one value for a key, so each clip goes in as a list with those before it. If the
    user committed in between, they would be repeated or lost. So this takes the place of the run's
    `_log`, and makes the two take turns.
    """

    def __init__(self, run: Any) -> None:
        self._run, self._log = run, run._log
        self._lock, self._process = threading.RLock(), os.getpid()
        self._videos: dict[str, list[dict[str, Any]]] = {}
        self._commits = 0
        self._number: int | None = None
        vars(run)["_log"] = self

    def __call__(self, data: Any, step: int | None = None, commit: bool | None = None) -> None:
        if os.getpid() != self._process:  # a fork may have copied the lock while it was held
            self._lock, self._process = threading.RLock(), os.getpid()
        with self._lock:
            self._log(data=data, step=step, commit=commit)
            self._commits += bool(commit or (commit is None and step is None))

    def add(self, key: str, video: dict[str, Any], step: int) -> None:
        with self._lock:
            # A shared run has no step to ask for, and only commits end its rows.
            number = self._commits if self._run.settings.mode == "shared" else self._run.step
            if number != self._number:
                self._number, self._videos = number, {}
            videos = [*self._videos.get(key, []), video]
            captions = [each["caption"] for each in videos]
            many = {"_type": "videos", "count": len(videos), "videos": videos, "captions": captions}
            value = dict(video) if len(videos) == 1 else many
            if len(videos) == 2:  # or the lone clip's fields would stay beside the list
                self._run.log({key: None}, commit=False)
            self._run.log({key: value, f"{key}/step": step}, commit=False)
            self._videos[key] = videos
