"""GIF and PNG, written frame by frame with Pillow."""

from __future__ import annotations

import io
import math

from PIL import GifImagePlugin, Image, ImageChops
from torch import Tensor

from torchrec_video.encode.encoding import Stream
from torchrec_video.encode.tee import Tee
from torchrec_video.stored.decode import frame_name

# GIF counts in hundredths of a second, and viewers replace a delay under two with ten.
MAX_GIF_FPS = 50
_PALETTE_SAMPLE_PIXELS = 192 * 192


def to_image(frame: Tensor) -> Image.Image:
    return Image.merge("RGB", [Image.fromarray(plane) for plane in frame.cpu().numpy()])


def gif_rate_warning(fps: float) -> str | None:
    if fps <= MAX_GIF_FPS:
        return None
    return (
        f"GIF plays at most {MAX_GIF_FPS} frames a second, so these {fps:g} will play slower. "
        f"Pass skip={math.ceil(fps / MAX_GIF_FPS)} to keep real time."
    )


class GifWriter:
    """Gives each frame its own palette, and stores only the rectangle that changed."""

    def __init__(self, out: Tee, stream: Stream) -> None:
        self._out = out
        self._centiseconds = 100 / min(stream.fps, MAX_GIF_FPS)
        self._written = 0
        self._previous: Image.Image | None = None

    def write(self, frame: Tensor) -> None:
        image = to_image(frame)
        if self._previous is None:
            box = (0, 0, *image.size)
            header, _ = GifImagePlugin.getheader(Image.new("P", image.size), info={"loop": 0})
            self._out.write(b"".join(header))
        else:
            box = ImageChops.difference(image, self._previous).getbbox() or (0, 0, 1, 1)
            self._out.seek(-1, io.SEEK_END)
        # Rounding the running total keeps the whole duration right when one delay cannot be.
        start, end = (round((self._written + n) * self._centiseconds) for n in (0, 1))
        blocks = GifImagePlugin.getdata(
            _quantize(image.crop(box)),
            box[:2],
            duration=10 * min(end - start, 0xFFFF),
            disposal=1,
            include_color_table=True,
        )
        self._out.write(b"".join(blocks) + b";")  # with its trailer, the file is whole at any time
        blocks.clear()  # a class holds this list until the next garbage collection
        self._out.commit()
        self._previous = image
        self._written += 1

    def close(self) -> None:
        self._previous = None


def _quantize(image: Image.Image) -> Image.Image:
    step = math.ceil(math.sqrt(image.width * image.height / _PALETTE_SAMPLE_PIXELS))
    if step == 1 or image.getcolors(256):
        return image.quantize(256, Image.Quantize.MEDIANCUT)
    # Picking the palette is the slow part, and a sample picks nearly as well. Maximum coverage
    # keeps the colours of small things, which a median cut gives to the background.
    size = math.ceil(image.width / step), math.ceil(image.height / step)
    sample = image.resize(size, Image.Resampling.NEAREST)
    palette = sample.quantize(256, Image.Quantize.MAXCOVERAGE)
    return image.quantize(palette=palette, dither=Image.Dither.NONE)


class PngWriter:
    """Writes each frame as a numbered file in the clip's folder."""

    def __init__(self, out: Tee) -> None:
        self._out = out
        self._written = 0

    def write(self, frame: Tensor) -> None:
        data = io.BytesIO()
        to_image(frame).save(data, "PNG", compress_level=1)
        self._out.add_file(frame_name(self._written), data.getvalue())
        self._written += 1

    def close(self) -> None:
        pass
