"""The formats, and the writer of each."""

from __future__ import annotations

from torchrec_video.sinks.encoding import Encoding
from torchrec_video.sinks.images import GifWriter, PngWriter
from torchrec_video.sinks.protocol import Stream, Writer
from torchrec_video.sinks.spool import SpoolWriter
from torchrec_video.sinks.tee import Tee
from torchrec_video.sinks.video import VideoWriter

VIDEO_FORMATS = ("mp4", "webm")
USER_FORMATS = (*VIDEO_FORMATS, "gif", "png")


def make_writer(format: str, out: Tee, stream: Stream, encoding: Encoding) -> Writer:
    if format == "gif":
        return GifWriter(out, stream)
    if format == "png":
        return PngWriter(out)
    if format == "npy":
        return SpoolWriter(out, stream)
    return VideoWriter(out, stream, format, encoding)
