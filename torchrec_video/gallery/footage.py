"""The clip that a name on the command line stands for, and its pictures."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from torchrec_video.gallery import UsageError
from torchrec_video.stored import decode
from torchrec_video.stored.clip import Clip, sidecar_of
from torchrec_video.stored.decode import frame_name
from torchrec_video.stored.sidecar import read_sidecar


def find_clip(name: str) -> Clip:
    """The clip that a file, a folder of frames or a sidecar stands for. A sidecar is optional."""
    path = Path(os.path.expanduser(name)).absolute()
    if not path.exists():
        raise UsageError(f"{name} does not exist. `torchrec-video list FOLDER` names the clips.")
    if path.is_dir() and not (path / frame_name(0)).exists():
        raise UsageError(f"{name} is a folder, not a clip. `torchrec-video list` names its clips.")
    if not sidecar_of(path).exists():
        path = path.resolve()  # a link's sidecar is beside its target
    file = sidecar_of(path)
    try:
        sidecar = read_sidecar(file) if file.exists() else None
    except ValueError as error:
        if path == file:
            raise UsageError(f"Cannot use the sidecar {name}: {error}") from error
        sidecar = None
    if sidecar and path not in (file, sidecar.path):  # such as a GIF made from the clip
        sidecar = None
    if sidecar and not sidecar.writing:
        return sidecar.clip
    path = sidecar.path if sidecar else path
    with _reading(path):
        frames, fps, (width, height) = decode.measure(path)
    if sidecar:  # its count is only a lower bound
        return dataclasses.replace(sidecar.clip, num_frames=frames)
    return Clip(path=path, tag="", step=0, num_frames=frames, fps=fps, height=height, width=width)


def pictures(clip: Clip, indices: Iterable[int]) -> Iterator[Image.Image]:
    """Unpadded RGB pictures at these indices, which must not go down."""
    path = clip.path
    assert path is not None
    with _reading(path):
        for picture in decode.pictures(path, indices):
            yield picture.crop((0, 0, clip.width, clip.height))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each decoder has errors of its own
        raise UsageError(
            f"Cannot read {path} as a clip ({error}). Pass a video, a GIF or a folder of frames, "
            "and copy it again if it was cut off."
        ) from error
