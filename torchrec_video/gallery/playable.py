"""Copies of the MP4s that some browser would show wrongly."""

from __future__ import annotations

import contextlib
import io
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

_HEAD_BYTES = 4096
_HIGH_444_PROFILE = re.compile(rb"avcC\x01\xf4")
_KEPT_COPIES = 8
_LOSSLESS_VP9 = {"lossless": "1", "deadline": "realtime", "cpu-used": "8"}


def is_rgb(path: Path) -> bool:
    """Say whether it is a lossless MP4, whose planes Chromium takes for YUV."""
    if path.suffix != ".mp4":
        return False
    try:
        with path.open("rb") as file:
            if not _HIGH_444_PROFILE.search(file.read(_HEAD_BYTES)):  # far quicker than PyAV
                return False
        import av

        with av.open(str(path)) as video:
            return video.streams.video[0].codec_context.pix_fmt == "gbrp"
    except Exception:  # the player says what is wrong with a clip that cannot be read
        return False


def has_several_fragments(path: Path) -> bool:
    """Say so of an MP4. Firefox then gives wrong times to the frames around a fragment's end."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return path.suffix == ".mp4" and list(_box_kinds(file)).count(b"moof") > 1
    return False


def write_unfragmented(source: IO[bytes], out: Path) -> None:
    """Write the same compressed frames as a plain MP4, as far as they are whole."""
    import av

    with av.open(source, "r") as given, av.open(str(out), "w", "mp4") as copy:
        stream = copy.add_stream_from_template(given.streams.video[0])
        with contextlib.suppress(av.InvalidDataError):
            for packet in given.demux(video=0):
                if packet.size and not packet.is_corrupt:
                    packet.stream = stream
                    copy.mux(packet)


def write_lossless_webm(source: Path, out: Path) -> None:
    import av

    with av.open(str(source)) as given, av.open(str(out), "w", "webm") as copy:
        own = given.streams.video[0]
        stream = copy.add_stream("libvpx-vp9", own.guessed_rate, _LOSSLESS_VP9)
        stream.width, stream.height, stream.pix_fmt = own.width, own.height, "gbrp"
        for frame in given.decode(own):
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode(None))


class UnfragmentedCopies:
    """Keeps the newest few for the server, in a temporary folder that only this user can read."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="torchrec_video_")
        self._lock = threading.Lock()

    def of(self, id: str, path: Path, size: int) -> Path:
        """Return a copy of the clip's first bytes, or the clip itself if that needs none."""
        import av

        if not has_several_fragments(path):
            return path
        copy = Path(self._folder.name, f"{id}-{size}.mp4")
        with self._lock:
            if not copy.exists():
                try:
                    with path.open("rb") as file:
                        write_unfragmented(io.BytesIO(file.read(size)), copy)
                except (OSError, IndexError, av.FFmpegError):  # the player says that it is damaged
                    copy.unlink(missing_ok=True)
                    return path
            os.utime(copy, (time.time(), 0))  # the latter stays, as it is part of the ETag
            for old in sorted(copy.parent.iterdir(), key=os.path.getatime)[:-_KEPT_COPIES]:
                old.unlink()
        return copy


def _box_kinds(file: IO[bytes]) -> Iterator[bytes]:
    while len(header := file.read(8)) == 8 and (size := int.from_bytes(header[:4], "big")) >= 8:
        yield header[4:]
        file.seek(size - 8, os.SEEK_CUR)
