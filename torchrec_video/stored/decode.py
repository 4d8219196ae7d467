"""Reading a clip's pictures back one at a time, from any format and without torch."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `list` starts sooner without Pillow
    from PIL.Image import Image

_SEEK_FRAMES = 60  # over a shorter gap, decoding on is quicker than seeking


def frame_name(index: int) -> str:
    """In a clip that is a folder of PNGs."""
    return f"{index:08d}.png"


def frame_files(folder: Path) -> Iterator[Path]:
    """In no order, and without the user's own files."""
    return folder.glob(f"{'[0-9]' * 8}.png")


def frame_count(folder: Path) -> int:
    return sum(1 for _ in frame_files(folder))


def pictures(source: Path | bytes, indices: Iterable[int] | None = None) -> Iterator[Image]:
    """RGB pictures with any padding: all of them, or those at `indices`, which must not go down."""
    from PIL import Image

    if isinstance(source, Path) and source.is_dir():
        names = sorted(frame_files(source)) if indices is None else map(frame_name, indices)
        for name in names:
            with Image.open(source / Path(name).name) as picture:
                yield picture.convert("RGB")
    elif isinstance(source, Path) and source.suffix.lower() == ".gif":
        with Image.open(source) as gif:
            for index in range(getattr(gif, "n_frames", 1)) if indices is None else indices:
                gif.seek(index)
                yield gif.convert("RGB")
    else:
        with _open_video(source) as file:
            frames = file.decode(video=0) if indices is None else _frames_at(file, indices)
            yield from (frame.to_image() for frame in frames)


def measure(path: Path) -> tuple[int, float, tuple[int, int]]:
    """The frames, the rate, and the width and height, from the file itself."""
    from PIL import Image, ImageSequence

    if path.is_dir():
        return frame_count(path), 30, next(pictures(path, [0])).size
    if path.suffix.lower() == ".gif":
        with Image.open(path) as gif:
            delays = [frame.info.get("duration") or 100 for frame in ImageSequence.Iterator(gif)]
            return len(delays), 1000 * len(delays) / sum(delays), gif.size
    with _open_video(path) as file:
        video = file.streams.video[0]
        frames = sum(1 for packet in file.demux(video) if packet.size and not packet.is_corrupt)
        if not frames:
            raise ValueError("it has no frames")
        return frames, float(video.guessed_rate or 30), (video.width, video.height)


def _open_video(source: Path | bytes) -> Any:
    import av

    # FFmpeg would read a relative "a:b.mp4" as a protocol.
    return av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source.absolute()))


def _frames_at(file: Any, indices: Iterable[int]) -> Iterator[Any]:
    video = file.streams.video[0]
    frames = file.decode(video)
    frame, reached = next(frames), 0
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
        yield frame
