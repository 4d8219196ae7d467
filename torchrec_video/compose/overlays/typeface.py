"""Font files, and which characters they have. `compare` and `strip` use them too."""

from __future__ import annotations

import functools
import importlib.util
import os
import unicodedata
from pathlib import Path

from PIL import ImageFont

Files = tuple[str, ...]  # fonts, of which the first that has a character draws it

_NO_CHARACTER = "\U0010ffff"
_PROBE_SIZE = 24


@functools.cache
def default_file() -> str:
    """DejaVu Sans, which Matplotlib ships. It is sharp when small, and its digits are one width."""
    name = "fonts", "ttf", "DejaVuSans.ttf"
    spec = importlib.util.find_spec("matplotlib")  # importing it is slow, and makes folders
    if (
        spec
        and spec.origin
        and (file := Path(spec.origin).parent.joinpath("mpl-data", *name)).exists()
    ):
        return str(file)
    import matplotlib  # Linux distributions move its data

    return os.path.join(matplotlib.get_data_path(), *name)


def checked_file(name: str, file: object) -> str:
    """The absolute path of a font that loads."""
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a .ttf, .otf or .ttc file, got {file!r}.")
    path = os.path.abspath(os.path.expanduser(file))
    try:
        with open(path, "rb") as stream:  # given a path, Pillow would search the system's fonts
            ImageFont.truetype(stream, _PROBE_SIZE)
    except OSError as error:
        raise ValueError(
            f"{name} cannot load {path!r}: {error.strerror or error}. Give the path of a .ttf, "
            ".otf or .ttc file."
        ) from None
    return path


@functools.lru_cache(maxsize=64)
def load(file: str, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


def printable(text: str) -> str:
    """One line, with each accent joined to its letter.

    >>> printable("e\\u0301lan\\tvital")
    'élan vital'
    """
    text = unicodedata.normalize("NFC", text)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def file_for(text: str, files: Files) -> str:
    """The first font that has the most of these characters."""
    return max(files, key=lambda file: sum(_has(file, character) for character in set(text)))


@functools.lru_cache(maxsize=1024)
def missing(text: str, files: Files) -> str:
    """The characters that would be drawn as boxes."""
    characters = dict.fromkeys(printable(text))
    return "".join(c for c in characters if not any(_has(file, c) for file in files))


@functools.lru_cache(maxsize=8192)
def _has(file: str, character: str) -> bool:
    # Pillow does not tell, but it draws every character that a font lacks alike.
    return character == " " or _ink(file, character) != _ink(file, _NO_CHARACTER)


def _ink(file: str, character: str) -> bytes:
    return bytes(_unshaped(file).getmask(character))


@functools.lru_cache(maxsize=16)
def _unshaped(file: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, _PROBE_SIZE, layout_engine=ImageFont.Layout.BASIC)
