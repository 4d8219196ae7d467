"""Tells a lossless MP4, whose planes Chromium takes for YUV."""

from __future__ import annotations

import re
from pathlib import Path

_HEAD_BYTES = 4096
_HIGH_444_PROFILE = re.compile(rb"avcC\x01\xf4")


def is_rgb(path: Path) -> bool:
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
