"""TorchRL's CSVLogger, in its own `video_format`."""

from __future__ import annotations

import shutil
from pathlib import Path

from torchrec_video.deliver.loggers.base import LoggerDestination
from torchrec_video.deliver.loggers.keys import file_key, first_free
from torchrec_video.stored.clip import Clip


class CsvDestination(LoggerDestination):
    """Copies an MP4 into the logger's folder, or gives it a tensor for its other formats."""

    def choose_format(self, asked: str) -> str:
        return "mp4" if self.logger.video_format == "mp4" else "npy"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        videos = Path(self.logger.experiment.log_dir, "videos").absolute()

        def file_for(name: str) -> Path:
            return videos / f"{name}_{clip.step}.{self.logger.video_format}"

        def taken(name: str) -> bool:
            file_for(name).parent.mkdir(parents=True, exist_ok=True)
            try:
                file_for(name).touch(exist_ok=False)
            except FileExistsError:
                return True
            return False

        name = first_free(videos, file_key(key), clip.step, taken)
        try:
            if self.format == "mp4":
                shutil.copyfile(path, file_for(name))
                return
            if self.logger.video_format == "memmap":  # it refuses even our empty claim
                file_for(name).unlink()
            super().send(path, name, clip)
        except BaseException:
            file_for(name).unlink(missing_ok=True)
            raise
