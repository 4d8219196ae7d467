"""A clip that is saved as states, and putting its pictures in its place once they are drawn."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.clip import Clip
from torchrec_video.compose.camera import Source
from torchrec_video.compose.canvas import Picture
from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.deliver import names
from torchrec_video.deliver.delivery import Ending
from torchrec_video.deliver.folder import Folder, FolderTarget, delete_clip, write_sidecar
from torchrec_video.deliver.preparer import OpenFile, Preparer
from torchrec_video.deliver.protocol import ClipFiles, size_of
from torchrec_video.encode.encoder_pool import Done
from torchrec_video.encode.encoding import Stream
from torchrec_video.encode.numbers import NumbersWriter, Saved
from torchrec_video.sidecar import drawn_text
from torchrec_video.threads.host_copy import HostCopy, as_column
from torchrec_video.threads.problems import Problems

_SPOOL_BYTES = 2**18


class States(NamedTuple):
    """One frame's states on their way to the host, in the place of a canvas."""

    copy: HostCopy
    nbytes: int


class StatesFolder(Folder):
    """Its clips are `.npz` files, which `read_clips` passes over."""

    @property
    def extension(self) -> str:
        return ".npz"


class UndrawnTarget(FolderTarget):
    """For the delivering thread, which also tells it when it has been drawn."""

    drawn: Sequence[Clip] = ()

    def size(self) -> int:
        return super().size() + sum(size_of(clip.path) for clip in self.drawn if clip.path)

    def discard(self) -> None:
        for path in (clip.path for clip in self.drawn if clip.path):
            stem = path.name if path.is_dir() else path.stem
            delete_clip(path.with_name(f"{stem}.json"), path, self._origin["created_ns"])
        super().discard()


def draft_of(sidecar: Path, index: int | str, format: str) -> Path:
    """A hidden place for a camera's pictures, so that a kill leaves the clip as it was."""
    draft = sidecar.with_name(f".{sidecar.stem}.{index}.{format}")
    remove_draft(draft)
    draft.mkdir() if format == "png" else draft.touch()
    return draft


def remove_draft(draft: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()


def publish_drawn(sidecar: Path, drafts: Mapping[Path, Clip]) -> list[Clip]:
    """Give each camera's draft its name and a sidecar. They share the file of states."""
    fields, clips, written = json.loads(sidecar.read_bytes()), [], []
    try:
        for draft, clip in drafts.items():
            stem = "_".join([sidecar.stem, *map(names.safe_name, filter(None, [clip.camera]))])
            stem = _free_name(draft, stem) if clip.camera else stem
            path = draft.with_name(stem if draft.is_dir() else stem + draft.suffix)
            clips.append(dataclasses.replace(clip, path=path))
            written.append(draft.replace(path))
            write_sidecar(own := path.with_name(f"{stem}.json"), drawn_text(clips[-1], fields))
            written += [own] * (own != sidecar)
    except OSError:
        for path in written:
            remove_draft(path)
        raise
    if clips[0].camera:
        sidecar.unlink()
    return clips


def _free_name(draft: Path, stem: str) -> str:
    """Only the name without a camera was claimed."""
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    endings = "" if draft.is_dir() else draft.suffix, ".json"
    return next(
        x for x in names if not any(os.path.lexists(draft.with_name(x + y)) for y in endings)
    )


class OverlayValues:
    """Each frame's values, until its clip is drawn. The spool has no name in any folder."""

    def __init__(self, folder: Path) -> None:
        self._keys: dict[Any, int] = {}  # some are known only by their identity
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))  # noqa: SIM115

    def add(self, values: FrameValues) -> None:
        row = {self._keys.setdefault(key, len(self._keys)): x for key, x in values.items()}
        pickle.dump(row, self._spool)

    def read(self, count: int) -> Iterator[FrameValues]:
        keys = list(self._keys)
        self._spool.seek(0)
        for _ in range(count):
            yield {keys[index]: x for index, x in pickle.load(self._spool).items()}


class StatesFiles(ClipFiles):
    """A clip gets its place in each folder's order as it opens, and files only if it is wanted."""

    def __init__(
        self, clip: Clip, folders: Sequence[Folder], has_overlays: bool, problems: Problems
    ) -> None:
        super().__init__(clip, [], Stream(0, 0, clip.fps), {}, problems)
        self._numbers: dict[Folder, int] = {}
        self._created_ns = time.time_ns()
        for folder in folders:
            with self._starting(folder):
                self._numbers[folder] = folder.take_number()
        spools = next(iter(self._numbers), folders[0]).prefix.parent
        self.numbers: NumbersWriter = NumbersWriter(spools)
        self.overlays = OverlayValues(spools) if has_overlays else None

    def save(self) -> None:
        for folder, number in self._numbers.items():
            with self._starting(folder):
                self.targets.append(UndrawnTarget(folder, self.clip, number, self._created_ns))
        self.close()


class StatesPreparer(Preparer):
    """It saves states where the other makes frames. A group is here the states' sources."""

    def open(self, clip: Hashable, described: dict[Any, Clip]) -> None:
        ((sources, first),) = described.items()
        folders = [place for place in self._delivery.destinations if isinstance(place, Folder)]
        files = StatesFiles(first, folders, self.has_overlays, self._problems)
        self._delivery.open(files)
        self._open_files[clip] = {sources: OpenFile(files, self.pool.workers[0], set())}

    def close(self, clip: Hashable, ending: Ending, done: Done) -> None:
        opened = self._open_files.pop(clip, {}).values()
        self._delivery.finish({file.files: lambda: None for file in opened}, ending)
        self._delivery.worker.submit(done)

    def write(
        self,
        group: Any,
        slot: Any,
        cells: Mapping[Any, int],
        values: FrameValues,
        places: list[int] | None,
    ) -> None:
        arrays = list(slot.copy.get(in_background=True).values())
        for index, (clip, cell) in enumerate(cells.items()):
            if places is None:
                self._save(clip, arrays, values)
            else:
                own = {name: x[places[index], None] for name, x in values.items()}
                self._save(clip, [array[cell, None] for array in arrays], own)

    def draw(self, clip: Hashable, pictures: Sequence[Picture], values: FrameValues) -> None:
        self._save(clip, [as_column(picture.images) for picture in pictures], values)

    def _save(self, clip: Hashable, arrays: Sequence[np.ndarray], values: FrameValues) -> None:
        sources: Sequence[Source]
        files: Any
        for sources, file in self._open_files[clip].items():
            files, pairs = file.files, zip(sources, arrays, strict=True)
            states = {Saved(s.name): array.reshape(len(array), *s.shape) for s, array in pairs}
            files.writer.frames += 1
            files.numbers.add(values | states, None)
            try:
                if files.overlays:
                    files.overlays.add({k: x for k, x in values.items() if type(k) is not Saved})
            except OSError:  # with no room, the states matter more
                files.overlays = None
