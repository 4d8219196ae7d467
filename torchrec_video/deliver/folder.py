"""A folder of clips, each with a sidecar, that many processes can share."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchrec_video.deliver import names
from torchrec_video.deliver.filenames import filled
from torchrec_video.deliver.protocol import Destination, Target, Undrawn
from torchrec_video.deliver.rsl_rl import hold_back_unfinished_clips
from torchrec_video.stored.clip import Clip, data_beside
from torchrec_video.stored.decode import frame_files
from torchrec_video.stored.gltf import poses_of, scene_of
from torchrec_video.stored.sidecar import Sidecar, sidecar_names, sidecar_text

_UNFLUSHED_VIDEO_SECONDS = 2.0
_MAX_REMEMBERED_NAMES = 10_000


class Folder(Destination):
    """Numbers its clips, and never takes a name that another process has."""

    def __init__(self, root: Path, tag: str, format: str) -> None:
        self.format = format
        self.tag = tag
        self.filename: str | None = None
        self.saves_numbers = False
        self.job: str | None = None  # under `run`, the name that it shares with its restarts
        self.root = root
        self.prefix = root / names.safe_path(tag)
        self._numbers: Iterator[int] | None = None
        self._name_uses: collections.OrderedDict[str, int] = collections.OrderedDict()

    def __str__(self) -> str:
        return str(self.root)

    @property
    def extension(self) -> str:
        return "" if self.format == "png" else f".{self.format}"

    def check(self) -> None:
        """Try a write and a rename, and leave no trace: envs are often built to be thrown away."""
        nearest = next(path for path in self.prefix.parents if os.path.lexists(path))
        try:
            handle, probe = tempfile.mkstemp(prefix=".torchrec_video_", dir=nearest)
        except OSError as error:
            raise type(error)(
                f"Cannot record to {self.root}: {nearest}: {error.strerror}. Pass a folder that "
                "you can write to as to=."
            ) from error
        os.close(handle)
        try:
            Path(probe).replace(f"{probe}_renamed").unlink()
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(probe)
            raise OSError(
                f"Cannot record to {self.root}, because files there cannot be renamed "
                f"({error.strerror}), as in a mounted bucket. Record to a local folder and copy it."
            ) from error

    def folders(self) -> list[Path]:
        return [self.root, self.prefix.parent]

    def open(self, clip: Clip) -> FolderTarget:
        return FolderTarget(self, clip, self.take_number(), time.time_ns(), {})

    def undrawn(self, sidecar: Sidecar) -> Undrawn | None:
        """The files of an earlier run's undrawn clip, if this folder's clips are such."""
        return None

    def take_number(self) -> int:
        """The next clip's number. A restarted run goes on after the clips that are there."""
        if self._numbers is None:
            hold_back_unfinished_clips()
            self.prefix.parent.mkdir(parents=True, exist_ok=True)
            pattern = re.compile(re.escape(self.prefix.name) + r"_(\d{6,})([_.].*)?")
            found = filter(None, map(pattern.fullmatch, os.listdir(self.prefix.parent)))
            self._numbers = itertools.count(max((int(m[1]) for m in found), default=-1) + 1)
        return next(self._numbers)

    def take_name(self, name: str) -> str:
        """For `filename=`: the name, then `name_2` and so on.

        None is given again once `Keep` has freed it, or an earlier `Clip` would play the new file.
        """
        uses = self._name_uses[name] = self._name_uses.pop(name, 0) + 1
        if len(self._name_uses) > _MAX_REMEMBERED_NAMES:
            self._name_uses.popitem(last=False)
        return name if uses == 1 else f"{name}_{uses}"

    def stem(self, number: int, clip: Clip, rank: int | None, worker: str | None) -> str:
        """A clip's name, without its ending."""
        suffix = clip.tag.removeprefix(self.tag)[1:]
        numbers = {"rank": rank, "worker": worker, "env": clip.env, "ep": clip.episode}
        words = [self.prefix.name, f"{number:06d}", *([names.safe_name(suffix)] if suffix else [])]
        words += [f"{word}{number}" for word, number in numbers.items() if number is not None]
        words += [names.safe_name(word, 24) for word in (clip.event, clip.cause) if word]
        words += [] if clip.camera is None else [names.safe_name(clip.camera)]
        return "_".join(words)


class FolderTarget(Target):
    """The sidecar is there from the first frame, marked incomplete until the clip is delivered."""

    def __init__(
        self, folder: Folder, clip: Clip, number: int, created_ns: int, fields: dict[str, Any]
    ) -> None:
        """`fields` are further ones for its sidecar."""
        folder.prefix.parent.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._origin: dict[str, Any] = {
            "created_ns": created_ns,
            "rank": names.rank(),
            "worker": names.worker(),
            "base_tag": folder.tag,
            **({"job": folder.job} if folder.job else {}),
            **fields,
        }
        self._number = number
        self._name = ""  # without the number that a taken one gets
        self._noted_frames = 0
        self.is_discarded = False
        path = self._claim(dataclasses.replace(clip, complete=False), writing=True)
        super().__init__(folder, path)
        self.sidecar, self.numbers = self._beside(path)
        if self.path != self.numbers:
            self.path.mkdir() if folder.format == "png" else self.path.touch()

    def note_episode(self, clip: Clip, episode_id: str) -> None:
        self._origin["episode_id"] = episode_id
        self._describe_open(clip)

    def note_progress(self, clip: Clip) -> None:
        on_disk = int(clip.num_frames - _UNFLUSHED_VIDEO_SECONDS * clip.fps)
        if on_disk > self._noted_frames:
            self._noted_frames = on_disk
            self._describe_open(dataclasses.replace(clip, num_frames=on_disk))

    def deliver(self, clip: Clip) -> Path | None:
        if self.is_discarded:  # by `Keep`, while it awaited a dump
            return None
        self.path.stat()  # raises if the folder went away
        if self._wanted_name(clip) == self._name:
            self._describe(clip)
        else:  # by a dump's suffix, or by filename=
            sidecar, numbers = self._beside(path := self._claim(clip))
            if self.numbers and numbers and self.numbers.exists():
                self.numbers.rename(numbers)
                with contextlib.suppress(FileNotFoundError):  # unless `draw` has made them
                    poses_of(self.numbers).rename(poses_of(numbers))
            if self.path != self.numbers:
                self.path.rename(path)
            self.sidecar.unlink(missing_ok=True)
            self.path, self.sidecar, self.numbers = path, sidecar, numbers
        return self.path

    def discard(self) -> None:
        self.is_discarded = True
        delete_clip(self.sidecar, self.path, self._origin["created_ns"])

    def mark(self, **marks: Any) -> None:
        marks |= {"ended_ns": time.time_ns(), "named": bool(self._folder.filename)}
        self._origin |= {name: value for name, value in marks.items() if value}

    @property
    def _process(self) -> tuple[int | None, str | None]:
        return self._origin["rank"], self._origin["worker"]

    def _wanted_name(self, clip: Clip) -> str:
        if self._folder.filename and "ended_ns" in self._origin:
            return filled(self._folder.filename, clip)
        return self._folder.stem(self._number, clip, *self._process)

    def _beside(self, path: Path) -> tuple[Path, Path | None]:
        """The sidecar and the numbers of a clip at this path."""
        stem = str(path).removesuffix(self._folder.extension)
        return Path(f"{stem}.json"), Path(f"{stem}.npz") if self._folder.saves_numbers else None

    def _claim(self, clip: Clip, writing: bool = False) -> Path:
        """Write the first sidecar under a name that nobody has, and return the clip's path.

        Only one process can create a name's hidden draft, and it checks for the sidecar and
        renames the draft into place while it is the only one.
        """
        folder = self._folder
        while True:
            name = self._wanted_name(clip)
            is_named = "named" in self._origin
            stem = folder.prefix.with_name(folder.take_name(name) if is_named else name)
            path, sidecar = Path(f"{stem}{folder.extension}"), Path(f"{stem}.json")
            others = [f"{stem}.{ending}" for ending in ("npz", folder.format)]
            with contextlib.suppress(FileExistsError):
                _draft(sidecar).touch(exist_ok=False)
                if not any(map(os.path.lexists, [str(sidecar), str(path), *others])):
                    self._publish(sidecar, dataclasses.replace(clip, path=path), writing)
                    self._name = name
                    return path
                _draft(sidecar).unlink()
            self._number = self._number if is_named else folder.take_number()

    def _describe_open(self, clip: Clip) -> None:
        with contextlib.suppress(OSError):  # the clip's own next write reports the cause
            self._describe(dataclasses.replace(clip, complete=False), writing=True)

    def _describe(self, clip: Clip, writing: bool = False) -> None:
        # Not the claim's draft, which another process may be holding to look at this name.
        self._publish(self.sidecar, dataclasses.replace(clip, path=self.path), writing, "update")

    def _publish(self, sidecar: Path, clip: Clip, writing: bool, purpose: str = "claim") -> None:
        # `complete` alone does not tell an open clip from one that `dump` has cut short.
        origin = self._origin | ({"writing": True} if writing else {})
        origin |= {"data": f"{sidecar.stem}.npz"} if self._folder.saves_numbers else {}
        write_sidecar(sidecar, sidecar_text(clip, origin), purpose)


def write_sidecar(sidecar: Path, text: str, purpose: str = "update") -> None:
    draft = _draft(sidecar, purpose)
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(sidecar)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


def delete_clip(sidecar: str | Path, path: Path, created_ns: int) -> None:
    """The sidecar goes first, so that a reader never finds one without its clip."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        # If the clip was moved away, another process may have taken its name since.
        if (fields := json.loads(Path(sidecar).read_bytes()))["created_ns"] != created_ns:
            return
        os.unlink(sidecar)
        numbers = data_beside(sidecar, fields.get("data"))
        if numbers and path.name.startswith(numbers.stem):
            numbers.unlink(missing_ok=True)
            poses_of(numbers).unlink(missing_ok=True)
        if not path.is_dir():
            return path.unlink(missing_ok=True)
        for frame in frame_files(path):
            frame.unlink()
        path.rmdir()


def delete_model(model: Path) -> None:
    """Unless a sidecar still names it, such as that of a clip that a user has copied."""
    with contextlib.suppress(OSError):
        for name in sidecar_names(os.listdir(model.parent)):
            with contextlib.suppress(OSError):
                if model.name.encode() in model.with_name(name).read_bytes():
                    return
        model.unlink()
        scene_of(model).unlink()


def _draft(sidecar: Path, purpose: str = "claim") -> Path:
    return sidecar.with_name(f".{sidecar.stem}.{purpose}")
