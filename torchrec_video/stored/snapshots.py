"""The hidden folder through which a page that has Live open and a job talk.

The page's server renews the file `WATCH` there. Each recorder then keeps one answer beside it: a
zip of a header, and of the numbers and poses of its newest steps. Nothing there lasts.
"""

from __future__ import annotations

import dataclasses
import json
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchrec_video.stored.clip import Labels

FOLDER, WATCH, ENDING = ".live", "WATCH", ".snapshot"
SECONDS_BETWEEN = 1.5


@dataclasses.dataclass(frozen=True)
class Header:
    """Says whose answer it is. One with no `frames` is of a recorder that keeps no states."""

    tag: str
    host: str
    process: int
    has_failed: bool = False  # to put its states into 3D
    frames: int = 0
    fps: float = 0
    step: int = 0  # that of its last frame, as a clip would have it
    frames_so_far: int = 0  # in the whole run, which tells the page how many are new
    envs: Sequence[int] = ()
    scenes: Sequence[str] = ()  # their paths from the hidden folder
    labels: Labels = dataclasses.field(default_factory=dict)


class Snapshot(NamedTuple):
    header: Header
    numbers: bytes = b""  # an `.npz`
    poses: bytes = b""


def write_snapshot(file: Path, snapshot: Snapshot) -> None:
    draft = file.with_suffix(".draft")
    with zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("header", json.dumps(vars(snapshot.header)))
        archive.writestr("numbers", snapshot.numbers)
        archive.writestr("poses", snapshot.poses)
    draft.replace(file)


def read_snapshot(file: Path) -> Snapshot:
    with zipfile.ZipFile(file) as archive:
        header = Header(**json.loads(archive.read("header")))
        return Snapshot(header, archive.read("numbers"), archive.read("poses"))


def remove_all(folder: Path) -> None:
    """Delete the hidden folder in this one."""
    shutil.rmtree(folder / FOLDER, ignore_errors=True)
