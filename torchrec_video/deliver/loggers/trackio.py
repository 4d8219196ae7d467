"""Trackio."""

from __future__ import annotations

from pathlib import Path

from torchrec_video.deliver.loggers.base import FileLoggerDestination, ReadThrough
from torchrec_video.deliver.loggers.keys import unrepeated
from torchrec_video.deliver.protocol import RunFinished
from torchrec_video.stored.clip import Clip, caption


class TrackioDestination(FileLoggerDestination):
    """Logs the file, and leaves the user's automatic step where it was."""

    needs = "trackio", "trackio"

    def check(self) -> None:
        import trackio

        run = self.logger.experiment
        if not (
            hasattr(run, "id") and hasattr(run, "_stop_flag") and hasattr(trackio.Video, "_save")
        ):
            raise ImportError(
                f"Trackio {trackio.__version__} lacks what the recorder logs through. Run `pip "
                "install trackio==0.47.0`, or record to a folder."
            )

    def send(self, path: Path, key: str, clip: Clip) -> None:
        import trackio

        run = self.logger.experiment
        if run._stop_flag.is_set():  # log would swallow this, like all its errors
            raise RunFinished("the run has finished")
        video = trackio.Video(str(path), caption=caption(clip), format=self.format)
        video._save(run.project, run.name, clip.step)  # here a full disk raises
        type(run).log(ReadThrough(run), {unrepeated(run.id, key, clip.step): video}, clip.step)
