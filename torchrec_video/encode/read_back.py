"""Reading a clip's frames back, from any format."""

from __future__ import annotations

import importlib.util
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageSequence
from torch import Tensor

from torchrec_video.clip import Clip, frame_files
from torchrec_video.encode import pyav
from torchrec_video.encode.spool import load_spool
from torchrec_video.encode.video import encoder_class


def read_frames(path: Path, clip: Clip) -> Tensor:
    """uint8 `[T, 3, H, W]`, cut to the clip's size."""
    if path.suffix == ".npy" and path.is_file():
        return load_spool(path, clip)[0].clone()
    if path.is_dir():
        return torch.stack([_planes(Image.open(file)) for file in sorted(frame_files(path))])
    if path.suffix == ".gif":
        with Image.open(path) as gif:
            return torch.stack([_planes(frame) for frame in ImageSequence.Iterator(gif)])
    try:
        encoder_class()
        video = decode_video(path, "torchcodec")
    except ImportError:
        if importlib.util.find_spec("av") is None:
            raise
        video = decode_video(path, "av")
    return video[..., : clip.height, : clip.width].contiguous()


def decode_video(source: Path | bytes, backend: str) -> Tensor:
    if backend == "av":
        return pyav.decode(source)
    from torchcodec.decoders import VideoDecoder

    return VideoDecoder(source, device="cpu")[:]


def _planes(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)
