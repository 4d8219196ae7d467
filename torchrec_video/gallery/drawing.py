"""What `compare` and `strip` share: scaling, captions and a safe place for the result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from torchrec_video.clip import Clip, read_sidecar
from torchrec_video.gallery import UsageError

EVENT_COLOUR = (226, 68, 52)
Colour = tuple[int, int, int]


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


def write(
    canvas: Image.Image, text: str, box: tuple[int, int, int], size: int, colour: Colour
) -> None:
    """One line, centred in `box` (left, top, width). It shrinks a little, then loses its middle."""
    left, top, width = box
    text = " ".join("".join(c if c.isprintable() else " " for c in text[:300]).split())
    font = ImageFont.load_default(size)
    if (length := font.getlength(text)) > width:
        font = ImageFont.load_default(max(0.7 * size, 0.97 * size * width / length))
    whole, kept = text, len(text) // 2
    while kept > 1 and font.getlength(text) > width:
        kept -= 1
        text = f"{whole[:kept]}...{whole[-kept:]}"
    ImageDraw.Draw(canvas).text((left + width / 2, top + size), text, colour, font, anchor="ms")


@contextlib.contextmanager
def replacing(name: str, suffixes: Collection[str], clips: Sequence[Clip]) -> Iterator[Path]:
    """A draft that becomes the file `name` only once it is whole. It never replaces a recording."""
    out = Path(name).expanduser()
    if out.suffix.lower() not in suffixes or out.is_dir():
        raise UsageError(f"--out must be a file that ends in {' or '.join(suffixes)}, not {name}.")
    if _is_recording(out, clips):
        raise UsageError(f"--out would replace the recording {name}. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    draft = out.with_name(f".torchrec_video_{os.getpid()}{out.suffix}")
    try:
        yield draft
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def _is_recording(out: Path, clips: Sequence[Clip]) -> bool:
    if not out.exists():
        return False
    paths = [clip.path for clip in clips]
    try:
        for file in (out.with_suffix(".json"), Path(f"{out.resolve().parent}.json")):
            if file.exists() and (sidecar := read_sidecar(file)):
                paths.append(sidecar.path)
    except ValueError:  # a damaged sidecar, beside a clip that may be fine
        return True
    # The parent, because a frame in a folder of PNGs is part of a recording too.
    return any(path and path.resolve() in (out.resolve(), out.resolve().parent) for path in paths)
