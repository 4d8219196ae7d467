"""What `compare` and `strip` share: scaling, names and a safe place for the result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from PIL import Image

from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import shortest_names
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.decode import frame_name
from torchrec_video.stored.sidecar import read_sidecar

EVENT_COLOUR = (226, 68, 52)
MAX_PIXELS = 2**25
Colour = tuple[int, int, int]


def check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise UsageError(f"{size[0]}x{size[1]} pixels is too large. Pass a smaller --height.")


def readable_height(height: int, at_least: int) -> int:
    """A whole multiple of `height`, so that every pixel of a small tile grows alike."""
    return height * -(-at_least // height)


def width_at(clip: Clip, height: int) -> int:
    return max(1, round(clip.width * height / clip.height))


def scaled(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Sharp where it grows by a whole factor or a large one, and smooth otherwise."""
    factor = size[1] / picture.height
    is_sharp = factor >= 3 or factor.is_integer()
    return picture.resize(size, Image.Resampling.NEAREST if is_sharp else Image.Resampling.LANCZOS)


def titles(clips: Sequence[Clip], labels: Sequence[str] | None) -> Sequence[str]:
    """The labels, or else file names with as much of the path as tells their folders apart."""
    if labels and len(labels) != len(clips):
        raise UsageError(f"Got {len(labels)} labels for {len(clips)} clips. Give one for each.")
    if labels:
        return labels
    paths = [Path(str(clip.path)).absolute() for clip in clips]
    folders = shortest_names([path.parent for path in paths])
    stems = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(folders)) == 1:
        return stems
    return [f"{folder}/{stem}" for folder, stem in zip(folders, stems, strict=True)]


def successes(clips: Sequence[Clip], is_marked: bool) -> list[bool | None]:
    """None for a clip that gets no mark."""
    if is_marked and all(clip.success is None for clip in clips):
        raise UsageError(
            "--mark-success found no clip that knows its success. Record with Recorder(success=), "
            "and keep each clip's sidecar beside it."
        )
    return [clip.success if is_marked else None for clip in clips]


@contextlib.contextmanager
def replacing(
    name: str, suffixes: Collection[str], clips: Sequence[Clip], force: bool
) -> Iterator[Path]:
    """A draft that becomes the file `name` only once it is whole. It never replaces a recording."""
    out = Path(os.path.expanduser(name))
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UsageError(f"--out must be a file that ends in {' or '.join(suffixes)}, not {name}.")
    if _is_recording(out, clips):
        raise UsageError(f"--out would replace the recording {name}. Choose another name.")
    if out.exists() and out.stat().st_size and not force:  # a logger's clips have no sidecars
        raise UsageError(f"{name} exists. Choose another name, or pass --force to replace it.")
    draft = out.with_name(f".torchrec_video_{os.getpid()}{out.suffix}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise UsageError(f"Cannot write {name}: {error.strerror}. Give another --out.") from error
    try:
        yield draft
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def _is_recording(out: Path, clips: Sequence[Clip]) -> bool:
    if not out.exists():
        return False
    real = out.resolve()
    if real.stem.isdecimal() and (real.parent / frame_name(0)).exists():
        return True  # a frame in a folder of PNGs
    paths = [clip.path for clip in clips]
    try:
        for file in (out.with_suffix(".json"), real.with_suffix(".json")):
            if file.exists() and (sidecar := read_sidecar(file)):
                paths.append(sidecar.path)
    except ValueError:  # a damaged sidecar, beside a clip that may be fine
        return True
    return any(path and path.resolve() == real for path in paths)
