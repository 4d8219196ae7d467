"""A stored clip's pictures, one at a time, so that a clip of any length fits in memory."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageSequence

from torchrec_video.clip import Clip, frame_name, read_sidecar
from torchrec_video.gallery import UsageError
from torchrec_video.gallery.catalog import frame_count

_SEEK_FRAMES = 60  # over a shorter gap, decoding on is quicker than seeking


def find_clip(name: str) -> Clip:
    """The clip that a file, a folder of frames or a sidecar stands for. A sidecar is optional."""
    path = Path(os.path.expanduser(name)).absolute()
    if not path.exists():
        raise UsageError(f"{name} does not exist. `torchrec-video list FOLDER` names the clips.")
    if path.is_dir() and not (path / frame_name(0)).exists():
        raise UsageError(f"{name} is a folder, not a clip. `torchrec-video list` names its clips.")
    if not _sidecar_of(path).exists():
        path = path.resolve()  # a link's sidecar is beside its target
    file = _sidecar_of(path)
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
        frames, fps, (width, height) = _measure(path)
    if sidecar:  # its count is only a lower bound
        return dataclasses.replace(sidecar.clip, num_frames=frames)
    return Clip(path=path, tag="", step=0, num_frames=frames, fps=fps, height=height, width=width)


def pictures(clip: Clip, indices: Iterable[int]) -> Iterator[Image.Image]:
    """Unpadded RGB pictures at these indices, which must not go down."""
    path = clip.path
    assert path is not None
    if path.is_dir():
        read = _from_folder
    elif path.suffix.lower() == ".gif":
        read = _from_gif
    else:
        read = _from_av if has_av() else _from_torchcodec
    with _reading(path):
        for picture in read(path, indices):
            yield picture.crop((0, 0, clip.width, clip.height))


def has_av() -> bool:
    """PyAV is preferred for reading, because it starts without torch."""
    return importlib.util.find_spec("av") is not None


def _sidecar_of(path: Path) -> Path:
    return Path(f"{path}.json") if path.is_dir() else path.with_suffix(".json")


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    except Exception as error:  # each decoder has errors of its own
        raise UsageError(
            f"Cannot read {path} as a clip ({error}). Pass a video, a GIF or a folder of frames, "
            "and copy it again if it was cut off."
        ) from error


def _measure(path: Path) -> tuple[int, float, tuple[int, int]]:
    """The frames, rate and size, from the file itself."""
    if path.is_dir():
        with Image.open(path / frame_name(0)) as first:
            return frame_count(path), 30, first.size
    if path.suffix.lower() == ".gif":
        with Image.open(path) as gif:
            delays = [frame.info.get("duration") or 100 for frame in ImageSequence.Iterator(gif)]
            return len(delays), 1000 * len(delays) / sum(delays), gif.size
    if has_av():
        import av

        with av.open(str(path.absolute())) as file:
            video = file.streams.video[0]
            frames = sum(1 for packet in file.demux(video) if packet.size and not packet.is_corrupt)
            if not frames:
                raise ValueError("it has no frames")
            return frames, float(video.guessed_rate or 30), (video.width, video.height)
    facts = _torchcodec(path).metadata
    return facts.num_frames, facts.average_fps, (facts.width, facts.height)


def _from_folder(path: Path, indices: Iterable[int]) -> Iterator[Image.Image]:
    for index in indices:
        with Image.open(path / frame_name(index)) as picture:
            yield picture.convert("RGB")


def _from_gif(path: Path, indices: Iterable[int]) -> Iterator[Image.Image]:
    with Image.open(path) as gif:
        for index in indices:
            gif.seek(index)
            yield gif.convert("RGB")


def _from_av(path: Path, indices: Iterable[int]) -> Iterator[Image.Image]:
    import av

    with av.open(str(path.absolute())) as file:
        video = file.streams.video[0]
        frames: Any = file.decode(video)
        frame, reached = next(frames), 0
        assert video.time_base is not None
        start, ticks = frame.pts, 1 / (video.time_base * (video.guessed_rate or 30))
        for index in indices:
            if index - reached > _SEEK_FRAMES:
                file.seek(start + int(index * ticks), stream=video)
                frames = file.decode(video)
                frame = next(frames)
                reached = round((frame.pts - start) / ticks)
            for _ in range(index - reached):
                if (frame := next(frames, None)) is None:
                    raise EOFError(f"it ends before frame {index}")
            reached = index
            yield frame.to_image()


def _from_torchcodec(path: Path, indices: Iterable[int]) -> Iterator[Image.Image]:
    decoder = _torchcodec(path)
    for index, repeats in itertools.groupby(indices):
        picture = Image.fromarray(decoder[index].numpy())
        yield from (picture for _ in repeats)


def _torchcodec(path: Path) -> Any:
    from torchrec_video.encode.video import encoder_class

    encoder_class()  # its error says what to install
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(path.absolute(), dimension_order="NHWC", device="cpu")
