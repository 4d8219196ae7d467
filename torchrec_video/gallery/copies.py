"""`export --out`: copying some clips, with all that they need, into a new folder."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import Catalog, Entry
from torchrec_video.stored.clip import sidecar_of

_MODEL_NAME = re.compile(r"[^/\\]+\.(mjb|shapes)")
# A compiled MuJoCo model has the path of each mesh and texture, followed by a zero.
_END_OF_A_PATH = re.compile(rb"\.(?:stl|obj|msh|usd[acz]?|png|ktx|skn|bin)\0", re.I)
_ABSOLUTE = re.compile(rb"/|\\\\|[A-Za-z]:[/\\]")
_LONGEST_PATH = 4096


def copy_clips(catalog: Catalog, entries: Sequence[Entry], out: Path) -> list[str]:
    """Copy clips with their recorders' counts and episodes. Return a message for each lost one."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} is not empty, so nothing was copied. Give --out a new folder.")
    (root,), problems = catalog.roots, []
    out.mkdir(parents=True, exist_ok=True)
    for entry in entries:
        try:
            for file in _own_files(entry):
                _copy(file, out / file.relative_to(root))
            for model in _models(entry):
                _copy_model(model, out / model.relative_to(root))
        except FileNotFoundError as error:  # a running job may have deleted it
            problems.append(f"The copy of {entry.file} lacks {error.filename}, which is not there.")
    for recorder in {entry.recorder for entry in entries if entry.recorder}:
        tables = catalog.episodes_files.get(recorder, ())
        for file in (*catalog.counts_files.get(recorder, ()), *tables):
            with contextlib.suppress(FileNotFoundError):
                _copy(file, out / file.relative_to(root))
    return problems


def _own_files(entry: Entry) -> list[Path]:
    """The sidecar is last, so that a clip which goes meanwhile leaves none."""
    sidecar = entry.sidecar
    files = sidecar.path, sidecar.data, sidecar_of(sidecar.path)
    return [file for file in dict.fromkeys(files) if file]


def _models(entry: Entry) -> Iterator[Path]:
    replay = entry.sidecar.replay or {}
    for scene in [replay.get("mujoco"), *(replay.get("more_scenes") or ())]:
        if isinstance(scene, dict) and _MODEL_NAME.fullmatch(name := str(scene.get("model"))):
            yield entry.sidecar.path.with_name(name)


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
