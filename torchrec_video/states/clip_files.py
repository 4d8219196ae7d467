"""The files of one clip of states, which any process may draw while its job goes on."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from torchrec_video.deliver import names
from torchrec_video.deliver.folder import delete_clip, write_sidecar
from torchrec_video.deliver.protocol import size_of
from torchrec_video.states.locks import folder_lock, lock
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.gltf import poses_of
from torchrec_video.stored.sidecar import (
    GridCells,
    Sidecar,
    drawn_text,
    read_sidecar,
    sidecar_names,
)

_DRAFT = re.compile(r"\.(.+)\.draft-[0-9a-f]{8}\.(mp4|webm|gif|png)")


class Drawn(NamedTuple):
    """Describes one camera's pictures."""

    clip: Clip
    grid: GridCells | None


Drafts = Mapping[Path, Drawn]


class StatesOnDisk:
    """It trusts only the folder. There the clip is an `.npz`, with a sidecar for each camera.

    Attributes:
        is_pinned: Whether `Keep` should spare it for now.
    """

    def __init__(self, numbers: Path, created_ns: int, has_cameras: bool) -> None:
        self.numbers, self.is_pinned = numbers, False
        self._created_ns, self._has_cameras = created_ns, has_cameras
        self._size, self._measured = 0, object()  # and the sidecar's status at that time

    @classmethod
    def of(cls, sidecar: Sidecar) -> StatesOnDisk:
        """For an undrawn clip."""
        return cls(sidecar.path, sidecar.created_ns, bool((sidecar.replay or {}).get("per_camera")))

    @property
    def sidecar(self) -> Path:
        return self.numbers.with_suffix(".json")

    def is_undrawn(self) -> bool:
        own = self._read(self.sidecar)
        return own is not None and own.is_undrawn

    def has_all_files(self) -> bool:
        """Say whether it is drawn, and has any poses that it can get."""
        own = self._read(self.sidecar)
        needs_poses = bool(own and (own.replay or {}).get("mujoco"))
        return not self.is_undrawn() and (not needs_poses or poses_of(self.numbers).exists())

    def drawn(self) -> list[Clip]:
        return [] if self.is_undrawn() else [x.clip for x in self._videos().values()]

    def size(self) -> int:
        try:
            status = self.sidecar.stat()
            state: object = status.st_mtime_ns, status.st_size
        except OSError:
            state = None
        if state != self._measured:
            paths = [self.numbers, *(clip.path for clip in self.drawn() if clip.path)]
            self._size, self._measured = sum(map(size_of, paths)), state
        return self._size + size_of(poses_of(self.numbers))

    def delete(self) -> None:
        with folder_lock(self.numbers.parent):
            for file, video in self._videos().items():
                delete_clip(file, video.path, self._created_ns)
            delete_clip(self.sidecar, self.numbers, self._created_ns)

    def new_draft(self, format: str) -> Path:
        """A hidden place for a camera's pictures, so that a kill leaves the clip as it was."""
        return make_draft(self._draft_name(format))

    def publish(self, drafts: Drafts) -> list[Clip]:
        """Give each draft its name and a sidecar. It gives none if the clip is drawn or gone."""
        with folder_lock(self.numbers.parent):
            return self._publish(drafts) if self.is_undrawn() else []

    def update(self, describe: Callable[[], Path], changes: dict[str, Any]) -> None:
        """`describe` writes an undrawn clip's sidecar, and returns the `.npz`'s new path.

        A clip that has been drawn meanwhile stays so, and gets the `changes`.
        """
        with folder_lock(self.numbers.parent):
            videos = {} if self.is_undrawn() else self._videos()
            self.numbers, drafts = describe(), {}
            for file, video in videos.items():
                if file != self.sidecar:
                    file.unlink(missing_ok=True)
                format = "png" if video.is_folder else video.path.suffix[1:]
                draft = video.path.replace(self._draft_name(format))
                drafts[draft] = Drawn(dataclasses.replace(video.clip, **changes), video.grid)
            if drafts:
                self._publish(drafts)

    def remove_leftovers(self) -> None:
        """Of a drawing that was killed. Only for the holder of an undrawn clip's lock."""
        for pattern in (".[0-9].*", ".redraw[0-9].*"):  # as earlier releases named their drafts
            for draft in self.numbers.parent.glob(f".{glob.escape(self.numbers.stem)}{pattern}"):
                remove_draft(draft)
        with folder_lock(self.numbers.parent):
            for file, video in self._videos().items() if self.is_undrawn() else ():
                file.unlink()
                remove_draft(video.path)

    def _draft_name(self, format: str) -> Path:
        return self.numbers.with_name(f".{self.numbers.stem}.draft-{secrets.token_hex(4)}.{format}")

    def _read(self, file: Path) -> Sidecar | None:
        """Another clip may have taken the name since."""
        with contextlib.suppress(OSError, ValueError):
            sidecar = read_sidecar(file, or_undrawn=True)
            if sidecar and sidecar.created_ns == self._created_ns:
                return sidecar
        return None

    def _videos(self) -> dict[Path, Sidecar]:
        """By their sidecars' files. A copy that a user has renamed is not among them."""
        folder, stem, files = self.numbers.parent, self.numbers.stem, [self.sidecar]
        if self._has_cameras:
            with contextlib.suppress(OSError):
                listed = (name for name in os.listdir(folder) if name.startswith(f"{stem}_"))
                files += [folder / name for name in sorted(sidecar_names(listed))]
        videos = {}
        for file in files:
            if (sidecar := self._read(file)) and not sidecar.is_undrawn:
                given = re.escape(_stem_with(stem, sidecar.clip.camera)) + r"(_\d+)?"
                if re.fullmatch(given, file.stem) and sidecar.path.name.startswith(file.stem):
                    videos[file] = sidecar
        return videos

    def _publish(self, drafts: Drafts) -> list[Clip]:
        fields, clips, written = json.loads(self.sidecar.read_bytes()), [], []
        try:
            for draft, (clip, grid) in drafts.items():
                stem = _stem_with(self.numbers.stem, clip.camera)
                stem = _free_name(draft, stem) if clip.camera else stem
                path = draft.with_name(stem if draft.is_dir() else stem + draft.suffix)
                remove_draft(path)  # after a kill between this rename and the sidecar
                clips.append(dataclasses.replace(clip, path=path))
                written.append(draft.replace(path))
                own = path.with_name(f"{stem}.json")
                write_sidecar(own, drawn_text(clips[-1], grid, fields))
                written += [own] * (own != self.sidecar)
        except OSError:
            for path in written:
                remove_draft(path)
            raise
        if clips[0].camera:
            self.sidecar.unlink()
        return clips


def make_draft(draft: Path) -> Path:
    remove_draft(draft)
    if draft.suffix == ".png":
        draft.mkdir()
    else:
        draft.touch()
    return draft


def remove_draft(draft: Path) -> None:
    with contextlib.suppress(OSError):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def remove_abandoned_drafts(folder: Path, listed: Iterable[str]) -> None:
    """Those of the clips that nobody is drawing."""
    for match in filter(None, map(_DRAFT.fullmatch, listed)):
        with folder_lock(folder), lock(folder / f"{match[1]}.npz") as is_ours:
            if is_ours:
                remove_draft(folder / match[0])


def _stem_with(stem: str, camera: str | None) -> str:
    return f"{stem}_{names.safe_name(camera)}" if camera else stem


def _free_name(draft: Path, stem: str) -> str:
    """Only the name without a camera was claimed."""
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    endings = "" if draft.is_dir() else draft.suffix, ".json"
    return next(
        x for x in names if not any(os.path.lexists(draft.with_name(x + y)) for y in endings)
    )
