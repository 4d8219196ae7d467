"""Video settings, and the FFmpeg options that they come to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

from torchrec_video._checks import config_friendly, one_of, plain, switch
from torchrec_video.encode.cores import usable_cores

VIDEO_FORMATS = ("mp4", "webm")
USER_FORMATS = (*VIDEO_FORMATS, "gif", "png")

# torchcodec converts with the BT.601 matrix. Browsers need all four tags to undo that at any size.
COLOUR_TAGS = {
    "colorspace": "smpte170m",
    "color_range": "tv",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
}

# A killed process loses the open fragment and what the encoder holds: under two seconds together.
_FRAGMENT_SECONDS = 0.5
_ENCODER_DELAY_SECONDS = 1.3
_FRAGMENTED_MP4 = {
    "movflags": "+empty_moov+default_base_moof+delay_moov",
    "frag_duration": int(_FRAGMENT_SECONDS * 1e6),
}
# libx265 aborts the process on tiny frames, and NVENC and OpenH264 refuse them.
_MIN_SIDE = {"libopenh264": 16, "libx265": 64, "hevc": 64}
_MIN_SIDE |= {"h264_nvenc": 146, "hevc_nvenc": 146, "av1_nvenc": 192}
_MAX_THREADS = 16
# Rendered scenes have no fades and simple motion, so these cost them few bytes.
_SIMPLE_MOTION = ":me=dia:weightp=0:subme=1"
# They also gain little from looking ahead, which takes a quarter of x264's time and half of its
# memory. This changes what a crf means, so a crf of the user's own goes without it.
_NO_LOOKAHEAD = (
    ":subme=0:mbtree=0:aq-mode=0:b-adapt=0:scenecut=0:pbratio=1.7:chroma-qp-offset=-2"
    ":qpmax=33"  # text on a busy scene stays readable
)
_DEFAULT_X264_CRF = 28
_BITS_A_PIXEL = 0.2
_WINDOWS_H264_AREA = 4096 * 2304


@config_friendly
@dataclass(frozen=True, kw_only=True)
class Encoding:
    """How MP4 and WebM clips are compressed.

    >>> smaller = Encoding(crf=28, preset="medium")
    >>> exact = Encoding(lossless=True)

    Args:
        codec: An FFmpeg encoder. The default is `libx264` for MP4 and `libvpx-vp9` for WebM.
        crf: Quality: lower is closer and larger. The default is 30 for VP9. For H.264 it is
            about as good as 20, by quicker settings that `crf`, `preset` or `options` turn off.
        preset: Speed against size. The default for H.264 is `"veryfast"` with a simpler
            motion search.
        lossless: Keep every pixel exactly. Browsers may not play the result.
        options: More FFmpeg options, which override ours, and `pixel_format`. FFmpeg ignores a
            name that it does not know.
        backend: `"auto"` is torchcodec wherever that loads, and else `"av"`. That uses PyAV, which
            needs no FFmpeg on the system, and makes YUV of the frames on their own device.

    Notes:
        With `"av"`, no overlays, and destinations that all take the video, pixels on a GPU become
        YUV there, so half the bytes leave it. Overlays are drawn on the host, so with them the
        frames go there even for NVENC.

        With `codec="h264_nvenc"`, clips past the card's limit of sessions use libx264, with one
        warning. If FFmpeg has no libx264, the recorder uses OpenH264, VideoToolbox or Media
        Foundation instead.

        A lossless clip is not padded. An MP4 over 4096x2304 gets a warning, because Windows does
        not play it. From a web server without Range support, an MP4's length seems to grow as it
        loads.
    """

    codec: str | None = None
    crf: float | None = None
    preset: str | int | None = None
    lossless: bool = False
    options: Mapping[str, Any] | None = None
    backend: Literal["auto", "torchcodec", "av"] = "auto"

    def __post_init__(self) -> None:
        for name in ("crf", "preset", "options"):
            object.__setattr__(self, name, plain(getattr(self, name)))
        object.__setattr__(self, "lossless", switch("lossless", self.lossless))
        one_of("backend", self.backend, ("auto", "torchcodec", "av"))
        if not isinstance(self.codec, str | None):
            raise TypeError(f"codec must be an encoder's name like 'libx264', got {self.codec!r}.")
        if self.crf is not None and not (isinstance(self.crf, Real) and 0 <= float(self.crf) <= 63):
            raise ValueError(f"crf must be a number from 0 to 63, got {self.crf!r}.")
        if self.lossless and (self.crf or self.codec is not None):
            raise ValueError("lossless=True picks the codec and crf itself. Leave them out.")
        if not isinstance(self.options, Mapping | None):
            raise TypeError(f"options must map FFmpeg's option names to values: {self.options!r}.")


@dataclass(frozen=True)
class Stream:
    """What a writer has to know before the first frame."""

    height: int
    width: int
    fps: float
    alone: bool = True  # no other clip of this recorder is open, so it may use several threads
    on_leaving_nvenc: Callable[[str], None] | None = None  # with this, x264 may take its place


def padded_size(encoding: Encoding, height: int, width: int) -> tuple[int, int]:
    if encoding.lossless:
        return height, width
    smallest = _MIN_SIDE.get(encoding.codec or "", 2)
    return max(height + height % 2, smallest), max(width + width % 2, smallest)


def takes_yuv(encoding: Encoding) -> bool:
    pixel_format = (encoding.options or {}).get("pixel_format", "yuv420p")
    return encoding.backend == "av" and not encoding.lossless and pixel_format == "yuv420p"


def uses_nvenc(encoding: Encoding) -> bool:
    return encoding.codec is not None and encoding.codec.endswith("_nvenc")


def video_arguments(encoding: Encoding, container: str, stream: Stream) -> dict[str, Any]:
    """The keyword arguments of torchcodec's `add_video`, apart from size, rate and device."""
    codec = {"h264": "libx264", "vp9": "libvpx-vp9"}.get(encoding.codec or "", encoding.codec)
    if codec is None:
        h264 = "libx264rgb" if encoding.lossless else "libx264"
        codec = "libvpx-vp9" if container == "webm" else h264
    crf = None if encoding.crf is None else float(encoding.crf)
    preset, pixel_format = encoding.preset, "yuv420p"
    threads = min(_MAX_THREADS, usable_cores() * 3 // 2) if stream.alone else 1
    options: dict[str, Any] = {"threads": threads, "flush_packets": 1}

    if codec in ("libx264", "libx264rgb"):
        is_default = crf is None and not (preset or encoding.options or encoding.lossless)
        options |= _x264_options(stream.fps, threads, preset is None, is_default)
        crf = _DEFAULT_X264_CRF if is_default else 20 if crf is None else crf
        preset = preset or "veryfast"
    elif codec == "libvpx-vp9":
        crf = 30 if crf is None else crf
        # A deadline of 1 is libvpx's "realtime". torchcodec takes only the number.
        options |= {"b": 0, "deadline": 1, "cpu-used": 8, "row-mt": 1, "lag-in-frames": 0}
    elif uses_nvenc(encoding):  # its default is 2 Mbit/s at any size
        options, crf = options | {"cq": 20 if crf is None else crf, "b": 0}, None
    elif codec == "libopenh264":  # it has no crf, so the quantiser is pinned instead
        quantiser = round(min(51, 3 + (20 if crf is None else crf)))
        options |= {"qmin": quantiser, "qmax": quantiser, "b": 10**8, "threads": 1}
        crf = preset = None
    elif codec in ("h264_videotoolbox", "h264_mf") and crf is None:
        options["b"] = round(_BITS_A_PIXEL * stream.height * stream.width * stream.fps) + 10**5

    if not encoding.lossless:
        options |= COLOUR_TAGS
    elif codec == "libvpx-vp9":
        options["lossless"], crf, pixel_format = 1, None, "gbrp"
    else:
        crf, pixel_format = 0, "rgb24"

    if container in ("mp4", "mov"):
        options |= _FRAGMENTED_MP4
    else:
        options["cluster_time_limit"] = int(_FRAGMENT_SECONDS * 1e3)
    options |= encoding.options or {}
    return {
        "codec": codec,
        "crf": options.pop("crf", crf),
        "preset": options.pop("preset", preset),
        "pixel_format": options.pop("pixel_format", pixel_format),
        "extra_options": options,
    }


def _x264_options(fps: float, threads: int, is_tuned: bool, is_default: bool) -> dict[str, Any]:
    # Each frame of lookahead, each B-frame and each further thread holds one frame back.
    delay = int(_ENCODER_DELAY_SECONDS * fps)
    lookahead, b_frames = 0 if is_default else min(10, delay // 3), min(3, delay // 6)
    # Without this buffer the lookahead runs on our own thread, which then limits the speed.
    buffer = min(4, delay // 6)
    shortcuts = _SIMPLE_MOTION * is_tuned + _NO_LOOKAHEAD * is_default
    return {
        "threads": max(1, min(threads, delay - lookahead - b_frames - buffer)),
        "rc-lookahead": lookahead,
        "bf": b_frames,
        "x264-params": f"sync-lookahead={buffer}{shortcuts}",
    }


def size_warning(stream: Stream) -> str | None:
    if (
        stream.height * stream.width <= _WINDOWS_H264_AREA
        and max(stream.height, stream.width) <= 4096
    ):
        return None
    return (
        f"A video of {stream.width}x{stream.height} may not play on Windows, whose H.264 decoder "
        "stops at 4096x2304. Pass max_size=3072 or format='webm', or record fewer with envs=."
    )
