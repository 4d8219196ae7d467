"""Raw frames in a `.npy` file, for loggers that take only tensors."""

from __future__ import annotations

import io
import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchrec_video.encode.encoding import Stream
from torchrec_video.encode.tee import Tee
from torchrec_video.stored.clip import Clip


class SpoolWriter:
    """Appends frames, and keeps the header right after each."""

    def __init__(self, out: Tee, stream: Stream) -> None:
        self._out = out
        self._frame_shape = 3, stream.height, stream.width
        self._written = 0

    def write(self, frame: Tensor) -> None:
        self._written += 1
        # NumPy leaves room for the first dimension to grow, so the header keeps its length.
        header = {
            "descr": "|u1",
            "fortran_order": False,
            "shape": (self._written, *self._frame_shape),
        }
        self._out.seek(0)
        np.lib.format.write_array_header_1_0(self._out, header)
        self._out.seek(0, io.SEEK_END)
        self._out.write(frame.cpu().numpy().tobytes())
        self._out.commit()

    def close(self) -> None:
        pass


def load_spool(path: Path, clip: Clip) -> Tensor:
    """Map a spool as `[1, T, 3, H, W]`. Pages are read when the logger touches them."""
    # np.load would parse the header with `ast`, which fails on two threads at once in Python 3.11.
    shape = 1, clip.num_frames, 3, clip.height, clip.width
    header = path.stat().st_size - math.prod(shape)
    return torch.from_numpy(np.memmap(path, np.uint8, "c", header, shape))
