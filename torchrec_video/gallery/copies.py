"""`export --out`: copying some clips, with all that they need, into a new folder."""

from __future__ import annotations

import contextlib
import glob
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.states.locks import folder_lock
from torchrec_video.stored import gltf
from torchrec_video.stored.clip import sidecar_of
from torchrec_video.stored.sidecar import Sidecar, read_sidecar

# A compiled MuJoCo model has the path of each mesh and texture, followed by a zero.
_END_OF_A_PATH = re.compile(rb"\.(?:stl|obj|msh|usd[acz]?|png|ktx|skn|bin)\0", re.I)
_ABSOLUTE = re.compile(rb"/|\\\\|[A-Za-z]:[/\\]")
_LONGEST_PATH = 4096


def copy_clips(catalog: Catalog, entries: Sequence[Entry], out: Path) -> list[str]:
    """Copy clips with all recorders' counts and episodes. Return a message for each lost one."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not empty, so nothing was copied. Give --out a new folder.")
    (root,), problems = catalog.roots, []
    out.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        try:
            _copy_clip(entry.sidecar, root, out)
        except FileNotFoundError as error:  # a running job may have deleted it
            problems.append(f"The copy of {entry.file} lacks {error.filename}, which is not there.")
    # Also those of a run with no such clip, which may be the one that has cured the cause.
    for files in (*catalog.counts_files.values(), *catalog.episodes_files.values()):
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                _copy(file, out / file.relative_to(root))
    return problems


def _copy_clip(sidecar: Sidecar, root: Path, out: Path) -> None:
    """Copy a clip's files. The sidecar is last, so that a clip which goes meanwhile leaves none."""

    def copy(file: Path) -> None:
        _copy(file, out / file.relative_to(root))

    if sidecar.data:
        copy(sidecar.data)
        with contextlib.suppress(FileNotFoundError):
            copy(gltf.poses_of(sidecar.data))
    # A clip of states may be drawn at any moment, and then has other files.
    with folder_lock(sidecar.path.parent) if sidecar.is_undrawn else contextlib.nullcontext():
        for path in _paths_by_now(sidecar):
            if path != sidecar.data:
                copy(path)
            copy(sidecar_of(path))
    for model in gltf.models_in(sidecar.path.parent, sidecar.replay):
        _copy_model(model, out / model.relative_to(root))


def _paths_by_now(sidecar: Sidecar) -> list[Path]:
    """Return the clip's path, or if it has been drawn since, that of each camera's video."""
    drawn = []
    pattern = f"{glob.escape(sidecar.path.stem)}*.json"
    for file in sidecar.path.parent.glob(pattern) if sidecar.is_undrawn else ():
        with contextlib.suppress(ValueError):
            if (other := read_sidecar(file)) and other.created_ns == sidecar.created_ns:
                drawn.append(other.path)
    return drawn or [sidecar.path]


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=lambda _, names: _other_than_frames(names))
    else:
        shutil.copyfile(source, target)


def _other_than_frames(names: list[str]) -> list[str]:
    return [name for name in names if not re.fullmatch(r"\d+\.png", name)]


def _copy_model(source: Path, target: Path) -> None:
    if target.exists():  # clips share it
        return
    model = source.read_bytes()
    target.write_bytes(_without_folders(model) if source.suffix == ".mjb" else model)
    with contextlib.suppress(FileNotFoundError):
        _copy(gltf.scene_of(source), gltf.scene_of(target))


def _without_folders(model: bytes) -> bytearray:
    """Each absolute path is cut to its file's name, in its place. Drawing reads none of them."""
    changed = bytearray(model)
    for ending in _END_OF_A_PATH.finditer(model):
        end = ending.end()
        earliest = max(0, end - _LONGEST_PATH)
        # Before it is another path's zero, or the top byte of a small number or of -1.
        start = 1 + max(model.rfind(byte, earliest, end - 1) for byte in (b"\0", b"\xff"))
        path = model[start:end]
        if start and _ABSOLUTE.match(path):
            changed[start:end] = re.split(rb"[/\\]", path)[-1].ljust(len(path), b"\0")
    return changed
