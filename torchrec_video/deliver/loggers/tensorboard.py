"""TensorBoard, which shows a video as an animated GIF among its images."""

from __future__ import annotations

from pathlib import Path

from torchrec_video.clip import Clip
from torchrec_video.deliver.loggers.base import LoggerDestination


class TensorboardDestination(LoggerDestination):
    """Writes the GIF straight into the event file."""

    needs = "tensorboard", "tensorboard"

    def choose_format(self, asked: str) -> str:
        return "gif"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        image = Summary.Image(
            height=clip.height,
            width=clip.width,
            colorspace=3,
            encoded_image_string=path.read_bytes(),
        )
        value = Summary.Value(tag=self.unrepeated(key, clip.step), image=image)
        # add_video would encode again through moviepy, and with moviepy 2 it writes nothing.
        events = getattr(self.logger, "experiment", self.logger)._get_file_writer()
        events.add_summary(Summary(value=[value]), clip.step)
        events.flush()
