"""TensorBoard, which shows a video as an animated GIF among its images."""

from __future__ import annotations

import os
from pathlib import Path

from torchrec_video.clip import Clip
from torchrec_video.deliver.loggers.base import LoggerDestination
from torchrec_video.deliver.loggers.keys import unrepeated


class TensorboardDestination(LoggerDestination):
    """Writes the GIF straight into the event file."""

    needs = "tensorboard", "tensorboard"

    def choose_format(self, asked: str) -> str:
        return "gif"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer import record_writer

        image = Summary.Image(
            height=clip.height,
            width=clip.width,
            colorspace=3,
            encoded_image_string=path.read_bytes(),
        )
        # TensorBoard's own checksum is a Python loop, which slows training for seconds on a GIF.
        record_writer.masked_crc32c = _masked_crc32c
        # add_video would encode again through moviepy, and with moviepy 2 it writes nothing.
        events = getattr(self.logger, "experiment", self.logger)._get_file_writer()
        tag = unrepeated(os.path.abspath(events.get_logdir()), key, clip.step)
        events.add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), clip.step)
        events.flush()


def _masked_crc32c(data: bytes) -> int:
    """The checksum of a TFRecord."""
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
