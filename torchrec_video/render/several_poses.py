"""Several moments in one picture, in the drawing process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_FAINTEST, _STRONGEST = 0.2, 0.62  # of the earlier poses
_SAME_DEPTH = 1e-7


class SeveralPoses(NamedTuple):
    states: list[Any]  # of one episode, the earliest first


class Layer(NamedTuple):
    """One moment, from the camera that they all share."""

    pixels: np.ndarray  # `[H, W, 3]`
    depth: np.ndarray  # `[H, W]`, which grows with the distance


def joined(layers: Sequence[Layer]) -> np.ndarray:
    """The last one, with what has moved in the others laid faintly around it."""
    *earlier, last = layers
    behind = np.max([layer.depth for layer in layers], 0)
    is_free = last.depth >= behind - _SAME_DEPTH  # of the last pose, which nothing may cover
    strengths = np.linspace(_FAINTEST, _STRONGEST, len(earlier))
    bodies = [is_free & (layer.depth < last.depth - _SAME_DEPTH) for layer in earlier]
    picture = last.pixels.astype(np.float32)
    for layer, strength, body in zip(earlier, strengths, bodies, strict=True):
        shaded = (1 - strength) * last.pixels + strength * layer.pixels
        np.minimum(picture, shaded, out=picture, where=(is_free & ~body)[..., None])
    ground = picture.copy()  # or poses in one place would add up to a strong one
    for layer, strength, body in zip(earlier, strengths, bodies, strict=True):
        picture[body] = (1 - strength) * ground[body] + strength * layer.pixels[body]
    return picture.round().astype(np.uint8)
