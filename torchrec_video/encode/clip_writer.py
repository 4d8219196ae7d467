"""One clip, encoded once for each format into the file of every destination that still works."""

from __future__ import annotations

from torch import Tensor

from torchrec_video.deliver.protocol import ClipFiles
from torchrec_video.encode.encoding import Encoding, Stream
from torchrec_video.encode.formats import Writer, make_writer
from torchrec_video.encode.tee import Tee


class ClipWriter:
    """For one encoder thread. A failure costs only the files that it touches."""

    def __init__(self, files: ClipFiles, stream: Stream, encoding: Encoding) -> None:
        self._files = files
        self._writers: dict[str, tuple[Writer, Tee]] = {}
        for format in dict.fromkeys(target.format for target in files.targets):
            out = Tee([target.path for target in files.targets if target.format == format])
            self._writers[format] = make_writer(format, out, stream, encoding), out

    def write(self, frame: Tensor) -> None:
        for format, (writer, out) in list(self._writers.items()):
            try:
                writer.write(frame)
            except Exception as error:
                self._close(format, error)
                continue
            if out.failures and not self._drop_failed(format, out):
                self._close(format)
        self._files.frames += 1

    def close(self) -> None:
        for format in list(self._writers):
            self._close(format)

    def _close(self, format: str, error: Exception | None = None) -> None:
        writer, out = self._writers.pop(format)
        try:
            writer.close()  # also after a failure: an unclosed encoder can abort the process
        except Exception as closing_error:
            error = error or closing_error
        out.close()
        self._drop_failed(format, out, error)

    def _drop_failed(self, format: str, out: Tee, error: Exception | None = None) -> bool:
        """Returns whether any file of this format is left."""
        for target in self._files.targets:
            if target.format == format and (cause := out.failures.get(target.path, error)):
                self._files.drop(target, cause)
        return any(target.format == format for target in self._files.targets)
