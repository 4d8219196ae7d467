"""One clip, encoded once for each format and delivered to every destination that still works."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from torchrec_video.clip import Clip
from torchrec_video.sinks.encoding import Encoding
from torchrec_video.sinks.folder import FolderTarget
from torchrec_video.sinks.formats import make_writer
from torchrec_video.sinks.protocol import Destination, Stream, Target, Writer
from torchrec_video.sinks.tee import Tee


class Failures:
    """Reports a broken destination as one error. Until it recovers, further ones are warnings."""

    def __init__(self, report: Callable[[BaseException], None]) -> None:
        self.report = report
        self.broken: set[Destination] = set()

    def add(self, destination: Destination, message: str, cause: Exception) -> None:
        kind = RuntimeWarning if destination in self.broken else RuntimeError
        problem = kind(message)
        problem.__cause__ = cause
        self.broken.add(destination)
        self.report(problem)


class Fanout:
    def __init__(
        self,
        clip: Clip,
        stream: Stream,
        encoding: Encoding,
        destinations: Sequence[Destination],
        failures: Failures,
    ) -> None:
        self._clip = clip
        self._failures = failures
        self._has_destinations = bool(destinations)
        self._written = 0
        self._targets: dict[Destination, Target] = {}
        for destination in destinations:
            try:
                self._targets[destination] = destination.open(clip)
            except OSError as error:
                failures.add(destination, f"Cannot start a clip for {destination}: {error}", error)
        self._writers: dict[str, tuple[Writer, Tee]] = {}
        for format in dict.fromkeys(destination.format for destination in self._targets):
            out = Tee([target.path for target in self._taking(format).values()])
            self._writers[format] = make_writer(format, out, stream, encoding), out

    def write(self, frame: Tensor) -> None:
        self._written += 1
        for format, (writer, out) in list(self._writers.items()):
            try:
                writer.write(frame)
            except Exception as error:
                self._close_writer(format, error)
                continue
            if out.failures:
                self._drop_failed(format, out)
                if not self._taking(format):
                    self._close_writer(format)
        for target in self._targets.values():
            target.progress(self._so_far)

    def finish(self, ending: dict[str, Any], keep: Callable[[Clip], bool] | None) -> Clip | None:
        """Close the files and deliver them. `None` means that the clip was refused or lost."""
        for format in list(self._writers):
            self._close_writer(format)
        if self._has_destinations and not self._targets:
            return None
        in_folders = (t.path for t in self._targets.values() if isinstance(t, FolderTarget))
        clip = dataclasses.replace(self._so_far(), path=next(in_folders, None), **ending)
        if not self._written or not self._is_wanted(clip, keep):
            for target in self._targets.values():
                target.discard()
            return None
        paths = [self._deliver(destination, clip) for destination in self._targets]
        return dataclasses.replace(clip, path=next(filter(None, paths), None))

    def _so_far(self) -> Clip:
        return dataclasses.replace(self._clip, num_frames=self._written)

    def _taking(self, format: str) -> dict[Destination, Target]:
        return {to: target for to, target in self._targets.items() if to.format == format}

    def _is_wanted(self, clip: Clip, keep: Callable[[Clip], bool] | None) -> bool:
        try:
            return keep is None or bool(keep(clip))
        except Exception as error:
            error.add_note(f"Raised by keep=, so the clip was kept: {clip}")
            self._failures.report(error)
            return True

    def _deliver(self, destination: Destination, clip: Clip) -> Path | None:
        target = self._targets[destination]
        try:
            path = target.deliver(clip)
        except Exception as error:
            where = "The clip is kept at" if target.path.exists() else "The clip is gone from"
            message = f"Cannot deliver a clip to {destination}: {error}\n{where} {target.path}"
            self._failures.add(destination, message, error)
            return None
        self._failures.broken.discard(destination)
        return path

    def _close_writer(self, format: str, error: Exception | None = None) -> None:
        writer, out = self._writers.pop(format)
        try:
            writer.close()  # also after a failure: an unclosed encoder can abort the process
        except Exception as closing_error:
            error = error or closing_error
        out.close()
        self._drop_failed(format, out, error)

    def _drop_failed(self, format: str, out: Tee, error: Exception | None = None) -> None:
        for destination, target in self._taking(format).items():
            if cause := out.failures.get(target.path, error):
                del self._targets[destination]
                message = f"Cannot write {target.path}: {cause}"
                if target.path.exists() and target.path.stat().st_size:
                    message += "\nThe frames that were written before are still there."
                else:
                    target.discard()
                self._failures.add(destination, message, cause)
