"""One clip, encoded once for each format into every file that still works."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from torch import Tensor

from torchrec_video.encode.encoding import VIDEO_FORMATS, Encoding, Stream
from torchrec_video.encode.images import GifWriter, PngWriter
from torchrec_video.encode.pyav import AvWriter
from torchrec_video.encode.spool import SpoolWriter
from torchrec_video.encode.tee import Tee
from torchrec_video.encode.video import VideoWriter

Kind = tuple[str, float | None]  # a format, and a rate if it is not the clip's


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


class ClipWriter:
    """For one encoder thread. A failure costs only the files that it touches."""

    def __init__(
        self,
        files: Mapping[Path, Kind],
        stream: Stream,
        encodings: Mapping[str, Encoding],
        on_failure: Callable[[Path, Exception], None],
    ) -> None:
        self.frames = 0
        self._files, self._on_failure = dict(files), on_failure
        self._writers: dict[Kind, tuple[Writer, Tee]] = {}
        for kind in dict.fromkeys(files.values()):
            out = Tee([path for path in files if files[path] == kind])
            own = dataclasses.replace(stream, fps=kind[1] or stream.fps)
            encoding = encodings.get(kind[0], Encoding())
            self._writers[kind] = make_writer(kind[0], out, own, encoding), out

    def write(self, frame: Tensor, yuv: Tensor | None) -> None:
        """`yuv` is the same frame for the video writers, if they take that."""
        for kind, (writer, out) in list(self._writers.items()):
            try:
                writer.write(yuv if yuv is not None and kind[0] in VIDEO_FORMATS else frame)
            except Exception as error:
                self._close(kind, error)
                continue
            if out.failures and not self._drop_failed(kind, out):
                self._close(kind)
        self.frames += 1

    def close(self) -> None:
        for kind in list(self._writers):
            self._close(kind)
        vars(self).pop("_on_failure", None)  # a cycle with its owner would outlast the clip

    def _close(self, kind: Kind, error: Exception | None = None) -> None:
        writer, out = self._writers.pop(kind)
        try:
            writer.close()  # also after a failure: an unclosed encoder can abort the process
        except Exception as closing_error:
            error = error or closing_error
        out.close()
        self._drop_failed(kind, out, error)

    def _drop_failed(self, kind: Kind, out: Tee, error: Exception | None = None) -> bool:
        """Returns whether any file of this kind is left."""
        for path in [path for path in self._files if self._files[path] == kind]:
            if cause := out.failures.get(path, error):
                del self._files[path]
                self._on_failure(path, cause)
        return kind in self._files.values()
