"""Finding out, when a recorder is built, what this machine's FFmpeg can write."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from torchrec_video.encode.clip_writer import make_writer
from torchrec_video.encode.encoding import COLOUR_TAGS, Encoding, Stream, uses_nvenc
from torchrec_video.encode.tee import Tee
from torchrec_video.encode.video import encoder_class
from torchrec_video.stored.decode import pictures

# For an FFmpeg without libx264, such as conda-forge's LGPL build.
_OTHER_H264 = ("libopenh264", "h264_videotoolbox", "h264_mf")
_GREEN = (40, 200, 60)


def working_encoding(container: str, encoding: Encoding) -> Encoding:
    """`encoding`, with another H.264 encoder if that is needed. A bad setting raises here."""
    if encoding.backend == "auto":
        encoding = dataclasses.replace(encoding, backend=_backend_that_loads())
    backend = encoding.backend
    if backend == "torchcodec":
        encoder_class()
    if container != "webm" and encoding.codec in (None, "h264") and not _has("libx264", backend):
        others = (codec for codec in _OTHER_H264 if _has(codec, backend))
        if encoding.lossless or (codec := next(others, None)) is None:
            raise ValueError(
                f"This FFmpeg has no {'lossless ' * encoding.lossless}H.264 encoder. Pass "
                "format='webm', or install one with libx264, such as `conda install -c "
                "conda-forge 'ffmpeg=*=gpl*'`."
            )
        encoding = dataclasses.replace(encoding, codec=codec)
    try:
        video = _encode_green(container, encoding)
    except (RuntimeError, ValueError) as error:
        fix = "Change that setting. `ffmpeg -encoders` lists the codecs that this FFmpeg has."
        if uses_nvenc(encoding):
            fix = (
                "NVENC needs an NVIDIA card with a video encoder (the A100 and H100 have none) "
                "and an FFmpeg built for it. Leave codec= out to encode on the CPU."
            )
        raise ValueError(f"Cannot write {container} with {encoding}: {error}\n{fix}") from error
    if tags := [name for name in encoding.options or () if name in COLOUR_TAGS]:
        green = np.asarray(next(pictures(video)))[32, 32].tolist()
        if max(abs(got - put) for got, put in zip(green, _GREEN, strict=True)) > 6:
            raise ValueError(
                f"With {tags} in Encoding(options=), {backend} tags the video without "
                f"converting it, so {_GREEN} would play as {tuple(green)}. Leave them out."
            )
    return encoding


def _backend_that_loads() -> Any:
    try:
        encoder_class()
    except ImportError:
        return "av"
    return "torchcodec"


@functools.cache
def _has(codec: str, backend: Any) -> bool:
    try:
        _encode_green("mp4", Encoding(codec=codec, backend=backend))
    except (RuntimeError, ValueError):
        return False
    return True


def _encode_green(container: str, encoding: Encoding) -> bytes:
    out = Tee([])
    writer = make_writer(container, out, Stream(64, 64, 30, alone=False), encoding)
    try:
        writer.write(
            torch.tensor(_GREEN, dtype=torch.uint8, device="cpu")[:, None, None].repeat(1, 64, 64)
        )
    finally:
        writer.close()
    return bytes(out.head)
