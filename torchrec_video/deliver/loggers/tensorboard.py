"""TensorBoard, which shows a video as an animated GIF among its images."""

from __future__ import annotations

import importlib
import os
from pathlib import Path

from torchrec_video.deliver.loggers.base import LoggerDestination
from torchrec_video.deliver.loggers.keys import unrepeated
from torchrec_video.stored.clip import Clip

_MODULES = {
    "tensorboard": (
        "tensorboard.compat.proto.summary_pb2",
        "tensorboard.summary.writer.record_writer",
    ),
    "tensorboardX": ("tensorboardX.proto.summary_pb2", "tensorboardX.record_writer"),
}


class TensorboardDestination(LoggerDestination):
    """Writes the GIF straight into the event file."""

    def choose_format(self, asked: str) -> str:
        return "gif"

    def send(self, path: Path, key: str, clip: Clip) -> None:
        writer = getattr(self.logger, "experiment", self.logger)
        modules = _MODULES[_package_of(writer)]
        summaries, record_writer = map(importlib.import_module, modules)
        Summary = summaries.Summary
        image = Summary.Image(
            height=clip.height,
            width=clip.width,
            colorspace=3,
            encoded_image_string=path.read_bytes(),
        )
        # TensorBoard's own checksum is a Python loop, which slows training for seconds on a GIF.
        vars(record_writer)["masked_crc32c"] = _masked_crc32c
        # add_video would encode again through moviepy, and with moviepy 2 it writes nothing.
        events = writer._get_file_writer()
        tag = unrepeated(os.path.abspath(events.get_logdir()), key, clip.step)
        events.add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), clip.step)
        events.flush()


def _package_of(writer: object) -> str:
    is_x = any(kind.__module__.startswith("tensorboardX") for kind in type(writer).__mro__)
    return "tensorboardX" if is_x else "tensorboard"


def _masked_crc32c(data: bytes) -> int:
    """The checksum of a TFRecord."""
    import google_crc32c

    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
