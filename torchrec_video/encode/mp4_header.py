"""Putting the duration into a fragmented MP4's header, which FFmpeg writes before it is known."""

from __future__ import annotations

from collections.abc import Iterator

from torchrec_video.encode.tee import Tee


def write_duration(out: Tee, seconds: float) -> None:
    """Set it in the movie's and the track's header, where file managers and probes look."""
    head, ticks = bytes(out.head), 0
    for kind, start in _boxes(head, 0, len(head)):
        if kind not in (b"mvhd", b"tkhd"):
            continue
        width = 8 if head[start] else 4  # of times, by the box's version
        position = start + 4 + 2 * width
        if kind == b"mvhd":
            ticks = round(seconds * int.from_bytes(head[position : position + 4], "big"))
        position += 4 if kind == b"mvhd" else 8
        if not any(head[position : position + width]) and ticks < 256**width:
            out.seek(position)
            out.write(ticks.to_bytes(width, "big"))


def _boxes(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int]]:
    """Each box's kind and the start of its content, down to the tracks' own boxes."""
    while start + 48 <= min(end, len(data)):
        size, kind = int.from_bytes(data[start : start + 4], "big"), data[start + 4 : start + 8]
        yield kind, start + 8
        if kind in (b"moov", b"trak"):
            yield from _boxes(data, start + 8, start + size)
        start += max(size, 8)
