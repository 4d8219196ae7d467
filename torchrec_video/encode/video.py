"""MP4 and WebM, streamed through torchcodec."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from torchrec_video.encode.encoding import Encoding, Stream, uses_nvenc, video_arguments
from torchrec_video.encode.tee import Tee
from torchrec_video.threads.native import allow_beside_graph_capture

# libx265 aborts the process on tiny frames, and NVENC refuses them.
_MIN_SIDE = {"libx265": 64, "hevc": 64, "h264_nvenc": 146, "hevc_nvenc": 146, "av1_nvenc": 192}


class VideoWriter:
    """Streams `[3, H, W]` uint8 frames into a container, padded to a size the codec takes."""

    def __init__(self, out: Tee, stream: Stream, container: str, encoding: Encoding) -> None:
        self._out = out
        self._container = container
        self._arguments = video_arguments(encoding, container, stream)
        # A rate like 1 / float32(0.05) makes FFmpeg drop frames.
        self._rate = float(Fraction(stream.fps).limit_denominator(1001) or stream.fps)
        self._size = tuple(
            side
            if encoding.lossless
            else max(side + side % 2, _MIN_SIDE.get(encoding.codec or "", 2))
            for side in (stream.height, stream.width)
        )
        self._encoder: Any = None
        self._video: Any = None
        self._header_size = 0
        self._padded: Tensor | None = None

    def write(self, frame: Tensor) -> None:
        if self._encoder is None:
            self._open(frame.device)
        if frame.shape[1:] != self._size:
            if self._padded is None:
                self._padded = frame.new_zeros(3, *self._size)
            self._padded[:, : frame.shape[1], : frame.shape[2]] = frame
            frame = self._padded
        if frame.is_cuda:
            allow_beside_graph_capture()
        self._video.add_frames(frame.unsqueeze(0))
        if frame.is_cuda:  # the caller reuses the frame as soon as we return
            torch.cuda.current_stream(frame.device).synchronize()
        if self._out.size > self._header_size:  # a file stays empty until it can be played
            self._out.commit()

    def close(self) -> None:
        encoder, self._encoder, self._video = self._encoder, None, None
        if encoder is not None:
            encoder.close()

    def _open(self, device: torch.device) -> None:
        arguments = self._arguments | ({"pixel_format": None} if device.type == "cuda" else {})
        self._encoder = _encoder_class()()
        self._video = self._encoder.add_video(
            height=self._size[0],
            width=self._size[1],
            frame_rate=self._rate,
            device=device,
            **arguments,
        )
        self._encoder.open_file_like(self._out, format=self._container)
        self._header_size = self._out.size


def check_encoder(container: str, encoding: Encoding) -> None:
    """Encode a frame in memory, so that a broken install or a bad setting shows at once."""
    _encoder_class()
    writer = VideoWriter(Tee([]), Stream(64, 64, 30, alone=False), container, encoding)
    try:
        try:
            writer.write(torch.zeros(3, 64, 64, dtype=torch.uint8, device="cpu"))
        finally:
            writer.close()
    except (RuntimeError, ValueError) as error:
        fix = "Change that setting. `ffmpeg -encoders` lists the codecs that this FFmpeg has."
        if uses_nvenc(encoding):
            fix = (
                "NVENC needs an NVIDIA card with a video encoder (the A100 and H100 have none) "
                "and an FFmpeg built for it. Leave codec= out to encode on the CPU."
            )
        raise ValueError(f"Cannot write {container} with {encoding}: {error}\n{fix}") from error


def _encoder_class() -> Any:
    try:
        from torchcodec.encoders import Encoder
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(f"torchcodec cannot load. {_cure(error)}") from error
    return Encoder


def _cure(error: Exception) -> str:
    text = str(error)
    if any(
        library in text for library in ("libnvrtc", "libcudart", "libtorch_cuda", "libc10_cuda")
    ):
        cure = (
            "Its wheel is built for CUDA, and this torch is not. "
            "Run `pip install torchcodec==0.13.0`."
        )
    elif isinstance(error, ImportError):
        cure = "Run `pip install 'torchcodec>=0.13'`."
    else:
        cure = (
            "It needs FFmpeg's shared libraries. Run `sudo apt-get install ffmpeg`, "
            "`brew install ffmpeg` or `conda install -c conda-forge ffmpeg`."
        )
    return f"{cure} format='gif' and format='png' work without it."
