"""MP4 and WebM, streamed through torchcodec."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from torchrec_video.encode.encoding import (
    Encoding,
    Stream,
    padded_size,
    uses_nvenc,
    video_arguments,
)
from torchrec_video.encode.mp4_header import write_duration
from torchrec_video.encode.tee import Tee
from torchrec_video.threads.native import allow_beside_graph_capture
from torchrec_video.threads.shutdown import never_free_in_a_fork

_LEFT_NVENC = (
    "NVENC refused a clip, so x264 encodes it on the CPU. A card takes only a few clips at once: "
    "record fewer with envs=, or free its memory."
)


class VideoWriter:
    """Streams `[3, H, W]` uint8 frames into a container, padded to a size the codec takes."""

    def __init__(self, out: Tee, stream: Stream, container: str, encoding: Encoding) -> None:
        self._out = out
        self._stream = stream
        self._container = container
        self._encoding = encoding
        # A rate like 1 / float32(0.05) makes FFmpeg drop frames.
        self._rate = Fraction(stream.fps).limit_denominator(1001) or Fraction(
            1, round(1 / stream.fps)
        )
        self._size = padded_size(encoding, stream.height, stream.width)
        self._encoder: Any = None
        self._video: Any = None
        self._header_size = self._written = 0
        self._padded: Tensor | None = None

    def write(self, frame: Tensor) -> None:
        if not frame.is_cuda:
            return self._write(frame)
        allow_beside_graph_capture()
        with torch.cuda.device(frame.device):  # NVENC works on the current device
            self._write(frame)
            torch.cuda.current_stream().synchronize()  # the caller reuses the frame
        return None

    def close(self) -> None:
        encoder, video, self._encoder, self._video = self._encoder, self._video, None, None
        if encoder is not None:
            self._finish(encoder, video)
            if self._container in ("mp4", "mov"):
                write_duration(self._out, float(self._written / self._rate))

    def _write(self, frame: Tensor) -> None:
        if self._encoder is None:
            try:
                self._open(frame.device)
            except RuntimeError:
                if not (uses_nvenc(self._encoding) and self._stream.on_leaving_nvenc):
                    raise
                self._stream.on_leaving_nvenc(_LEFT_NVENC)
                self._encoding = Encoding(crf=self._encoding.crf, backend=self._encoding.backend)
                self._open(torch.device("cpu"))
            self._header_size = self._out.size
        self._encode(frame)
        self._written += 1
        if self._out.size > self._header_size:  # a file stays empty until it can be played
            self._out.commit()

    def _pad(self, frame: Tensor) -> Tensor:
        if frame.shape[1:] == self._size:
            return frame
        if self._padded is None:
            self._padded = frame.new_zeros(3, *self._size)
        self._padded[:, : frame.shape[1], : frame.shape[2]] = frame
        return self._padded

    def _open(self, device: torch.device) -> None:
        arguments = video_arguments(self._encoding, self._container, self._stream)
        arguments |= {"pixel_format": None} if device.type == "cuda" else {}
        self._encoder = encoder_class()()
        never_free_in_a_fork(self._encoder)
        self._video = self._encoder.add_video(
            height=self._size[0],
            width=self._size[1],
            frame_rate=float(self._rate),
            device=device,
            **arguments,
        )
        self._encoder.open_file_like(self._out, format=self._container)

    def _encode(self, frame: Tensor) -> None:
        frame = frame if uses_nvenc(self._encoding) else frame.cpu()
        self._video.add_frames(self._pad(frame).unsqueeze(0))

    def _finish(self, encoder: Any, video: Any) -> None:
        encoder.close()


def encoder_class() -> Any:
    try:
        from torchcodec.encoders import Encoder
    except Exception as error:  # built for another torch, it can fail in any way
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
    return f"{cure} Or leave backend= out: Encoding(backend='av') works without it."
