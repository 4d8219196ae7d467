"""Frames to pictures and files without an env, with the arguments of `torchrl.render.video`."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from torchrec_video._checks import one_of, positive
from torchrec_video.compose.canvas import Picture, blank_canvas, is_interleaved, tile
from torchrec_video.compose.colours import Palette, make_palette
from torchrec_video.compose.layout import as_grid, plan_grid
from torchrec_video.compose.shapes import as_tensor, as_views
from torchrec_video.encode.clip_writer import make_writer
from torchrec_video.encode.codec_check import working_encoding
from torchrec_video.encode.encoding import Encoding, Stream, uses_nvenc
from torchrec_video.encode.images import gif_rate_warning, to_image
from torchrec_video.encode.tee import Tee
from torchrec_video.steps.tensordict_kinds import is_non_tensor

_CONTAINERS = {".mp4": "mp4", ".webm": "webm", ".mov": "mov", ".mkv": "matroska", ".avi": "avi"}


def normalize_frame(frame: Any) -> Tensor:
    """Turn one image into an `[H, W, 3]` uint8 tensor on its own device.

    >>> normalize_frame(torch.full((1, 1, 2), 0.5))
    tensor([[[128, 128, 128],
             [128, 128, 128]]], dtype=torch.uint8)

    Unlike TorchRL's, this and the functions beside it round floats instead of truncating them, and
    accept floats in -1..1. A batch of several images is refused.

    Args:
        frame: A tensor, array or Pillow image: gray, RGB or RGBA, channels first or last, with
            any leading dimensions of size 1. Floats span 0..1, -1..1 or 0..255.
    """
    image = _one_image(frame)
    return _painted(image, {})[0].expand(3, -1, -1).permute(1, 2, 0).contiguous()


def normalize_frame_output(output: Any) -> dict[str, Tensor]:
    """Name and normalize what a renderer returned: `None`, a frame, a list or a mapping.

    >>> list(normalize_frame_output([torch.zeros(8, 8), None, torch.zeros(8, 8)]))
    ['camera_0', 'camera_2']
    """
    if isinstance(output, list | tuple):
        output = {f"camera_{index}": frame for index, frame in enumerate(output)}
    elif not isinstance(output, Mapping):
        output = {"default": output}
    return {
        str(name): normalize_frame(frame) for name, frame in output.items() if frame is not None
    }


def compose_frame_grid(
    frames: Iterable[Any], layout: Literal["single", "grid", "horizontal", "vertical"] = "grid"
) -> Tensor:
    """Tile frames into one `[H, W, 3]` uint8 tensor on their device.

    >>> compose_frame_grid(torch.zeros(5, 3, 10, 20)).shape
    torch.Size([20, 60, 3])

    Args:
        frames: A batch tensor or array, which shares one value range, or any iterable of frames.
            Smaller frames sit top left on black.
        layout: `"grid"` (or `"single"`), `"horizontal"` or `"vertical"`.
    """
    one_of("layout", layout, ("grid", "single", "horizontal", "vertical"))
    if hasattr(frames, "shape") and len(frames.shape) >= 3 and frames.shape[0]:
        images = _views(_as_batch(frames)).flatten(0, 1)
        palette = make_palette("rgb", images)
        palette.calibrate(images)
    else:
        images, palette = (
            _padded([_painted(_one_image(frame), {})[0] for frame in frames]),
            Palette(),
        )
    count, _, height, width = images.shape
    grid = plan_grid([(height, width)], count, as_grid(layout, count), None)
    canvas = blank_canvas(grid.size, is_interleaved([images]), images.device)
    tile(canvas, grid, [Picture(images, palette)])
    return canvas.permute(1, 2, 0).contiguous()


def encode_video(
    frames: Iterable[Any],
    path: str | os.PathLike[str],
    fps: float,
    *,
    video_codec: str | None = None,
) -> Path:
    """Stream frames to a video file, with the recorder's settings, and return its path.

    Args:
        frames: A `[T, ...]` tensor or array, or any iterable of frames of one size.
        path: Ends in `.mp4`, `.webm`, `.mov`, `.mkv` or `.avi`. An existing file is replaced.
        fps: Frames a second.
        video_codec: An FFmpeg encoder. The default is H.264, or VP9 for WebM.
    """
    suffix, encoding = Path(path).suffix.lower(), Encoding(codec=video_codec)
    one_of("A video's extension", suffix, _CONTAINERS)
    encoding = working_encoding(_CONTAINERS[suffix], encoding)
    return write_clip(frames, path, positive("fps", fps), _CONTAINERS[suffix], encoding)


def encode_gif(frames: Iterable[Any], path: str | os.PathLike[str], fps: float) -> Path:
    """Stream frames to a looping GIF and return its path. See `encode_video`.

    As in the recorder's GIFs, each frame has a palette, and the total duration is right to 10 ms.
    """
    if warning := gif_rate_warning(positive("fps", fps)):
        warnings.warn(warning, stacklevel=2)
    return write_clip(frames, path, float(fps), "gif", Encoding())


def write_png(frame: Any, path: str | os.PathLike[str]) -> Path:
    """Write one frame, as `normalize_frame` reads it, and return the path."""
    image = to_image(normalize_frame(frame).permute(2, 0, 1))
    file = _ready(path)
    image.save(file, None if file.suffix else "PNG")
    return file


def write_clip(
    frames: Iterable[Any], path: Any, fps: float, format: str, encoding: Encoding
) -> Path:
    palettes: dict[Any, Palette] = {}  # one range for the whole clip
    if hasattr(frames, "shape"):
        frames = _as_batch(frames)
    planes = (_painted(_one_image(frame), palettes)[0].expand(3, -1, -1) for frame in frames)
    first = next(planes, None)
    if first is None:
        raise ValueError("There are no frames to encode.")
    file = _ready(path)
    out = Tee([file])
    writer = make_writer(format, out, Stream(first.shape[1], first.shape[2], fps), encoding)
    try:
        for index, frame in enumerate(itertools.chain([first], planes)):
            if frame.shape != first.shape:
                raise ValueError(
                    f"Frame {index} is {frame.shape[1]}x{frame.shape[2]}, but the clip is "
                    f"{first.shape[1]}x{first.shape[2]}. Resize the frames to one size."
                )
            writer.write(frame if uses_nvenc(encoding) else frame.cpu())
            if out.failures:
                break
    finally:
        writer.close()
        out.close()
    if error := out.failures.get(file):
        raise OSError(error.errno, error.strerror, str(file)) from error
    return file


def _ready(path: Any) -> Path:
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _unwrapped(frames: Any) -> Tensor:
    return as_tensor(frames.tolist() if is_non_tensor(frames) else frames)


def _as_batch(frames: Any) -> Tensor:
    batch = _unwrapped(frames)
    if batch.ndim < 3 or (batch.ndim == 3 and batch.shape[-1] == 3):
        raise ValueError(f"Expected many frames, got the shape {list(batch.shape)}. Pass [frame].")
    return batch.flatten(0, -4) if batch.ndim > 4 else batch


def _views(batch: Tensor) -> Tensor:
    # Where the recorder asks for a Camera, these functions read the shape as TorchRL's do.
    shape = batch.shape[1:]
    if len(shape) < 3 or shape[-1] == 3:
        channels = "last"
    elif shape[-3] in (1, 3):
        channels = "first"
    elif shape[-1] in (1, 4):
        channels = "last"
    else:
        raise ValueError(
            f"A frame of shape {list(shape)} is not [H, W], [H, W, 1, 3 or 4] or [1 or 3, H, W]. "
            "Move its channels last, or pass one frame of the batch or stack."
        )
    return as_views(batch, "The frame", channels=channels)


def _one_image(frame: Any) -> Tensor:
    tensor = _unwrapped(frame)
    views = _views(tensor.unsqueeze(0))
    if views.shape[1] != 1:
        raise ValueError(
            f"Expected one frame, got a batch of shape {list(tensor.shape)}. Index it, or tile it "
            "with compose_frame_grid."
        )
    return views[0]


def _painted(image: Tensor, palettes: dict[Any, Palette]) -> Tensor:
    palette = palettes.setdefault((image.dtype, image.device), make_palette("rgb", image))
    palette.calibrate(image)
    return palette.paint(image)


def _padded(images: list[Tensor]) -> Tensor:
    if not images:
        raise ValueError("There are no frames to compose.")
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    batch = torch.zeros(len(images), height, width, 3, dtype=torch.uint8, device=images[0].device)
    for cell, image in zip(batch, images, strict=True):
        cell[: image.shape[1], : image.shape[2]] = image.permute(1, 2, 0)
    return batch.permute(0, 3, 1, 2)
