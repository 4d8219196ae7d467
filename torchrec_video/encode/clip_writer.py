"""One clip, encoded once for each format into the file of every destination that still works."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from torch import Tensor

from torchrec_video.deliver.protocol import ClipFiles
from torchrec_video.encode.encoding import Encoding, Stream
from torchrec_video.encode.formats import VIDEO_FORMATS, Writer, make_writer
from torchrec_video.encode.tee import Tee

Kind = tuple[str, float | None]  # a format, and a rate if it is not the clip's


class ClipWriter:
    """For one encoder thread. A failure costs only the files that it touches."""

    def __init__(self, files: ClipFiles, stream: Stream, encodings: Mapping[str, Encoding]) -> None:
        self._files = files
        self._writers: dict[Kind, tuple[Writer, Tee]] = {}
        for kind in dict.fromkeys(target.kind for target in files.targets):
            out = Tee([target.path for target in files.targets if target.kind == kind])
            own = dataclasses.replace(stream, fps=kind[1] or stream.fps)
            self._writers[kind] = (
                make_writer(kind[0], out, own, encodings.get(kind[0], Encoding())),
                out,
            )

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
        self._files.frames += 1

    def close(self) -> None:
        for kind in list(self._writers):
            self._close(kind)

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
        for target in self._files.targets:
            if target.kind == kind and (cause := out.failures.get(target.path, error)):
                self._files.drop(target, cause)
        return any(target.kind == kind for target in self._files.targets)
