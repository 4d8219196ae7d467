"""What every destination provides, and the files of one clip on their way to all of them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from torchrec_video.compose.layout import GridLayout
from torchrec_video.encode.clip_writer import ClipWriter
from torchrec_video.encode.encoding import Encoding, Stream
from torchrec_video.encode.numbers import NumbersWriter
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.gltf import scene_of
from torchrec_video.stored.sidecar import GridCells
from torchrec_video.threads.problems import Problems


class RunFinished(Exception):
    """The user has finished the logger's run, so it takes no more clips."""


class Destination:
    """A folder, a logger or a window. Its `str` names it in messages."""

    format: str | None = None  # of the file that it takes. `None` takes frames instead.
    fps: float | None = None  # of its copy, if it has a rate of its own
    is_logger = False  # it gets a thread of its own, and may fall behind

    def check(self) -> None:
        """Raise now if clips could not get there."""

    def open(self, clip: Clip) -> Target | None:
        """Make a place for a clip's file."""
        return None

    def folders(self) -> list[Path]:
        """Where a user may put a request."""
        return []

    def show(self, frame: Tensor, problems: Problems) -> None:
        """See a `[3, H, W]` uint8 frame of the oldest open clip, valid only during the call."""

    def pace(self, step_seconds: float) -> None:
        """Called on the env's thread after each recorded step, and may hold the env back."""

    def close(self) -> None:
        """Free what it holds. More clips may follow."""


class Place:
    """An item of `to=` that the package makes itself, and that knows its destination."""

    def make_destination(self, format: str) -> Destination:
        raise NotImplementedError


class Undrawn(Protocol):
    """The files of a clip that was saved as states. They grow when any process draws it."""

    is_pinned: bool

    def size(self) -> int: ...

    def has_all_files(self) -> bool: ...

    def delete(self) -> None: ...


class Target:
    """One clip's file for one destination."""

    numbers: Path | None = None  # the `.npz` beside it
    states: Undrawn | None = None  # if that is the clip itself
    models: Sequence[Path] = ()  # the files that go with the last clip that names them

    def __init__(self, destination: Destination, path: Path) -> None:
        assert destination.format is not None
        self.destination, self.path = destination, path
        self.kind = destination.format, destination.fps  # targets of one kind share a writer

    def size(self) -> int:
        return sum(size_of(path) for path in {self.path, self.numbers} if path)

    def mark(self, **marks: Any) -> None:
        """The clip has ended. Note what its sidecar should say beyond the `Clip`."""

    def note_episode(self, clip: Clip, episode_id: str) -> None:
        """Note which episode a clip shows as it opens, in case the process is killed."""

    def note_progress(self, clip: Clip) -> None:
        """Note how far an open clip has come, in case the process is killed."""

    def deliver(self, clip: Clip) -> Path | None:
        """Hand the finished file over, and return its lasting path if it has one."""
        raise NotImplementedError

    def keep_undelivered(self, clip: Clip) -> Path:
        """After `deliver` has failed: where the clip can still be found, or else an `OSError`."""
        if not self.path.exists():
            raise FileNotFoundError(f"The clip is gone from {self.path}")
        return self.path

    def discard(self) -> None:
        raise NotImplementedError


def size_of(path: Path) -> int:
    """A clip's bytes, or 0 if it is gone."""
    try:
        return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    except OSError:
        return 0


def grid_cells(clip: Clip, layout: GridLayout) -> GridCells | None:
    """Return the layout as a sidecar has it, if the clip shows several envs."""
    return GridCells(layout.columns, layout.gap) if clip.env is None and layout.count > 1 else None


def size_of_model(model: Path) -> int:
    return size_of(model) + size_of(scene_of(model))


class ClipFiles:
    """A clip's targets that still work. Its encoder owns it until the files are closed."""

    def __init__(
        self,
        clip: Clip,
        destinations: Sequence[Destination],
        stream: Stream,
        encodings: Mapping[str, Encoding],
        problems: Problems,
    ) -> None:
        self.clip = clip
        self.grid: GridCells | None = None
        self.targets: list[Target] = []
        self.broken: list[Target] = []  # in folders, with the frames from before a failure
        self._problems = problems
        for destination in destinations:
            with self._starting(destination):
                self.targets += filter(None, [destination.open(clip)])
        kinds = {target.path: target.kind for target in self.targets}
        self.writer = ClipWriter(kinds, stream, encodings, self._drop)
        folders = [target.numbers.parent for target in self.targets if target.numbers]
        self.numbers = NumbersWriter(folders[0]) if folders else None

    def close(self) -> None:
        self.writer.close()
        if self.numbers and self.numbers.rows:
            targets = {t.numbers: t for t in [*self.targets, *self.broken] if t.numbers}
            for path, error in self.numbers.write(list(targets)).items():
                if targets[path].states:
                    self._drop(path, error)
                else:
                    message = f"Cannot write {path}: {error}"
                    self._problems.add_failure(targets[path].destination, message, error)

    def save(self) -> None:
        """Write a clip that waited in memory until it was wanted. Frames never do."""

    @property
    def so_far(self) -> Clip:
        return dataclasses.replace(self.clip, num_frames=self.writer.frames)

    @property
    def in_folders(self) -> list[Target]:
        return [target for target in self.targets if not target.destination.is_logger]

    def discard(self) -> None:
        for target in [*self.targets, *self.broken]:
            target.discard()

    @contextlib.contextmanager
    def _starting(self, destination: Destination) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"Cannot start a clip for {destination}: {error}"
            self._problems.add_failure(destination, message, error)

    def _drop(self, path: Path, cause: Exception) -> None:
        """Give up a file that cannot be written."""
        target = next(target for target in self.targets if target.path == path)
        self.targets = [other for other in self.targets if other is not target]
        message = f"Cannot write {target.path}: {cause}"
        if target.size():
            message += "\nThe frames that were written before are still there."
            self.broken += [] if target.destination.is_logger else [target]
        else:
            target.discard()
        self._problems.add_failure(target.destination, message, cause)
