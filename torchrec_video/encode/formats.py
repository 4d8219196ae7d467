"""The formats, and the writer of each."""

from __future__ import annotations

from typing import Protocol

from torch import Tensor

from torchrec_video.encode.encoding import Encoding, Stream
from torchrec_video.encode.images import GifWriter, PngWriter
from torchrec_video.encode.pyav import AvWriter
from torchrec_video.encode.spool import SpoolWriter
from torchrec_video.encode.tee import Tee
from torchrec_video.encode.video import VideoWriter

VIDEO_FORMATS = ("mp4", "webm")
USER_FORMATS = (*VIDEO_FORMATS, "gif", "png")


class Writer(Protocol):
    """Encodes one clip once, into any number of paths."""

    def write(self, frame: Tensor) -> None:
        """Take a `[3, H, W]` uint8 frame, which is only valid during the call."""

    def close(self) -> None: ...


def make_writer(format: str, out: Tee, stream: Stream, encoding: Encoding) -> Writer:
    if format == "gif":
        return GifWriter(out, stream)
    if format == "png":
        return PngWriter(out)
    if format == "npy":
        return SpoolWriter(out, stream)
    return (AvWriter if encoding.backend == "av" else VideoWriter)(out, stream, format, encoding)
