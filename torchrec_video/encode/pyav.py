"""MP4 and WebM through PyAV, which brings its own FFmpeg and takes ready YUV."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.yuv import to_yuv420
from torchrec_video.encode.encoding import takes_yuv, video_arguments
from torchrec_video.encode.video import VideoWriter


class AvWriter(VideoWriter):
    """Also takes a padded I420 frame, `[H * 3 // 2, W]`, and then converts nothing."""

    def _open(self, device: torch.device) -> None:
        arguments = video_arguments(self._encoding, self._container, self._stream)
        options = arguments["extra_options"] | {name: arguments[name] for name in ("crf", "preset")}
        options = {name: str(value) for name, value in options.items() if value is not None}
        import av  # only if it is used, as it loads an FFmpeg of its own

        self._encoder = av.open(self._out, "w", self._container, container_options=dict(options))
        self._video = video = self._encoder.add_stream(arguments["codec"], self._rate, options)
        video.height, video.width = self._size
        video.pix_fmt, video.thread_type = arguments["pixel_format"], "FRAME"
        try:
            self._encoder.start_encoding()
        except av.FFmpegError as error:
            self._video = None
            raise RuntimeError(error) from error

    def _encode(self, frame: Tensor) -> None:
        from av import VideoFrame

        if frame.ndim == 3 and takes_yuv(self._encoding):
            frame = to_yuv420(frame.unsqueeze(0), self._size)[0]
        if frame.ndim == 2:
            # Before PyAV 18, from_numpy_buffer misplaces the colours if the height is 2 mod 4.
            make = VideoFrame.from_ndarray if self._size[0] % 4 else VideoFrame.from_numpy_buffer
            picture = make(frame.cpu().numpy(), "yuv420p")
        else:
            rgb = np.ascontiguousarray(self._pad(frame).cpu().numpy().transpose(1, 2, 0))
            picture = VideoFrame.from_numpy_buffer(rgb, "rgb24")
        picture.pts = self._written
        self._encoder.mux(self._video.encode(picture))

    def _finish(self, encoder: Any, video: Any) -> None:
        try:
            if video is not None:
                encoder.mux(video.encode(None))
        finally:
            encoder.close()
