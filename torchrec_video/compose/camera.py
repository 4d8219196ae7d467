"""`Camera`, and the forms that `in_keys` takes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from torchrec_video._checks import config_friendly, nested_key, one_of, pixel_pair, plain, whole

Key = str | tuple[str, ...]


@config_friendly
@dataclass(frozen=True)
class Camera:
    """An image entry, and how to read it.

    >>> atari = Camera("pixels", stack=4)
    >>> depth = Camera(("wrist", "depth"), kind="depth", range=(0.1, 3.0), size=128)

    Args:
        key: The entry in the TensorDict, or in the mapping that `render()` returns.
        kind: `"rgb"` (gray and RGBA too), `"depth"` (float metres or 16-bit millimetres) or
            `"segmentation"` (integer ids).
        range: The values of black and white, or the nearest and farthest depth in metres. The
            default is the spec's bounds, else what the first frame that is not blank suggests.
        channels: `"first"` or `"last"`, where the shape leaves it open.
        stack: The entry holds this many frames. The newest is shown.
        crop: Keep the centre `(height, width)`, or a square.
        size: After the crop, scale to `(height, width)`, or a square.
        flip: `"vertical"` for an upside-down image, `"horizontal"` for a mirrored one, or `"both"`.

    Notes:
        `size` averages when it shrinks, and stays sharp when it enlarges. Values outside the range
        are clipped, and NaN is black. If over a tenth of a later frame lies well outside a range
        that came from the data, one warning says so.

        The batch size says where the image starts. If a batch of three envs renders `[3, H, W]`,
        pass `channels="first"` for one colour image or `"last"` for three gray ones. An unbatched
        env's list of images, and any list of batches, is read as the cameras `camera_0`, `camera_1`
        and so on. If `render()` returns one image and you give one `Camera`, its key is ignored.

        Depth is drawn in viridis, and NaN and infinity are gray. Its default range is the spec's
        bounds, else the extremes of the first valid frame, without a few stray readings. With no
        `kind`, floats of one channel that all lie between 0.9 and 1, as in OpenGL's depth buffer,
        are depth under any name. Values that look like metres are an error unless the name holds
        `depth` or `distance`. Packed uint32 colours are an error that says how to unpack them.

        In TorchRL, the recorder sees the pixels before any later transform edits them. If one does
        so in place, the chosen envs' pixels are copied on every step, also between clips. Under
        `inference_mode`, where such edits cannot be detected, any later transform has that effect.
    """

    key: Key
    _: KW_ONLY
    kind: Literal["rgb", "depth", "segmentation"] = "rgb"
    range: tuple[float, float] | None = None
    channels: Literal["first", "last"] | None = None
    stack: int | None = None
    crop: int | tuple[int, int] | None = None
    size: int | tuple[int, int] | None = None
    flip: Literal["vertical", "horizontal", "both"] | None = None

    def __post_init__(self) -> None:
        one_of("kind", self.kind, ("rgb", "depth", "segmentation"))
        one_of("channels", self.channels, (None, "first", "last"))
        one_of("flip", self.flip, (None, "vertical", "horizontal", "both"))
        if self.range is not None and self.kind == "segmentation":
            raise ValueError("A segmentation camera has ids, not a range. Leave range= out.")
        cleaned = {
            "key": nested_key("A camera's key", self.key),
            "range": None if self.range is None else _bounds(self.range),
            "stack": None if self.stack is None else whole("stack", self.stack),
            "crop": pixel_pair("crop", self.crop),
            "size": pixel_pair("size", self.size),
        }
        for name, value in cleaned.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class StateKey(Camera):
    """Stands for the cameras under a `Replay`, where the timeline holds states."""

    qpos_size: int | None = None  # that a state must have


NamedCameras = tuple[tuple[str | None, Camera], ...]


class Source(NamedTuple):
    """One image entry of one camera."""

    name: str
    key: Key
    camera: Camera
    agent_dims: int = 0  # batch dimensions that the entry has beyond the env's
    shape: tuple[int, ...] = ()  # of one env's state
    path: tuple[str, ...] = ()  # to that state, in a mapping of them


class Shown(NamedTuple):
    """What one picture of a cell shows."""

    name: str
    camera: str  # its name without the number of the view
    key: Key
    flip: tuple[int, ...]


def parse_cameras(in_keys: Any) -> NamedCameras:
    """Each camera with the name that the user gave it, if any. No `in_keys` gives no cameras."""
    if in_keys is None:
        return ()
    in_keys = plain(in_keys)
    is_key = isinstance(in_keys, tuple) and all(isinstance(part, str) for part in in_keys)
    pairs: list[tuple[str | None, Any]]
    if isinstance(in_keys, Mapping):
        pairs = [(str(name), value) for name, value in in_keys.items()]
    elif isinstance(in_keys, list | tuple) and not is_key:
        pairs = [(None, value) for value in in_keys]
    else:
        pairs = [(None, in_keys)]
    if not pairs:
        raise ValueError("in_keys is empty. Name a camera, or leave it out to record 'pixels'.")
    return tuple((name, key if isinstance(key, Camera) else Camera(key)) for name, key in pairs)


def key_parts(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def first_parts(key: Key) -> set[str]:
    """The names that the key may begin with, as any of its slashes may stand for nesting."""
    pieces = "/".join(key_parts(key)).removeprefix("next/").split("/")
    return {"/".join(pieces[:count]) for count in range(1, len(pieces) + 1)} | {*key_parts(key)}


def _bounds(pair: Any) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"range must be finite (low, high) with low < high, got {pair!r}.")
    return low, high


def holds_states(cameras: NamedCameras) -> bool:
    return bool(cameras) and isinstance(cameras[0][1], StateKey)
