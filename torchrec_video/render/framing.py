"""Choosing one view for a whole clip, or for several of its poses."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_AZIMUTHS = 125.0, 215.0, 35.0, 305.0  # the first looks at a robot's front and its right side
_ELEVATIONS = -32.0, -45.0, -60.0, -85.0
_FOLLOWING_MARGIN, _STANDING_MARGIN = 1.1, 1.0
_AROUND_MARGIN = 1.15
_SIGHT_LINES = 8
_REACHES_IN_VIEW = 8
NearTriangles = Callable[[np.ndarray, float], np.ndarray]  # `[T, 3, 3]`, from a point and a radius


class Framing(NamedTuple):
    azimuth: float
    elevation: float
    distance: float
    lookat: Any = None  # a point. With none, it is the followed body
    far: float = 20.0  # times the distance: nothing is drawn beyond it


def direction(azimuth: float, elevation: float) -> np.ndarray:
    """In which MuJoCo's free camera looks."""
    turn, rise = np.radians([azimuth, elevation])
    return np.array([np.cos(rise) * np.cos(turn), np.cos(rise) * np.sin(turn), np.sin(rise)])


def following(
    root: np.ndarray, centres: np.ndarray, radii: np.ndarray, half_angle: float, near: NearTriangles
) -> Framing:
    """From the flattest angle at which the ground does not hide the robot.

    `root` is its place over time, and its bodies lie within balls: `[T, B, 3]` and `[B]`.
    """
    reach = np.median((np.linalg.norm(centres - root[:, None], axis=2) + radii).max(1))
    distance = _FOLLOWING_MARGIN * float(reach) / np.sin(half_angle)
    places = root[np.linspace(0, len(root) - 1, _SIGHT_LINES).astype(int)]
    grounds = [near(place, distance) for place in places]
    hidden: dict[Framing, int] = {}
    for elevation, azimuth in itertools.product(_ELEVATIONS, _AZIMUTHS):
        line, framing = (
            -distance * direction(azimuth, elevation),
            Framing(azimuth, elevation, distance),
        )
        # Also a little below the root, where its feet are.
        lowered = places - [0, 0, 0.1 * reach]
        hidden[framing] = sum(map(_hits, grounds, lowered, itertools.repeat(line)))
        if not hidden[framing]:
            break
    return min(hidden, key=hidden.__getitem__)


def standing(
    centres: np.ndarray, radii: np.ndarray, is_robot: np.ndarray, half_angle: float
) -> Framing:
    """So that these balls stay in view, except where they are parked or thrown far from the robot.

    `is_robot` has a bool for each of them.
    """
    home = np.median(centres[:, is_robot], (0, 1))
    distances = np.linalg.norm(centres - home, axis=2) + radii
    is_near = distances <= _REACHES_IN_VIEW * np.median(distances[:, is_robot].max(1))
    centres, radii = centres[is_near], np.broadcast_to(radii, is_near.shape)[is_near]
    low, high = (centres - radii[:, None]).min(0), (centres + radii[:, None]).max(0)
    middle = (low + high) / 2
    reach = (np.linalg.norm(centres - middle, axis=1) + radii).max()
    azimuth = 160.0 if (high - low)[1] > (high - low)[0] else 110.0  # across the longer side
    return Framing(azimuth, -20.0, _STANDING_MARGIN * float(reach) / np.sin(half_angle), middle)


def around(framing: Framing, centres: np.ndarray, radii: np.ndarray, slopes: np.ndarray) -> Framing:
    """From the same side, with these balls in the middle of the picture and just inside it.

    `slopes` are the picture's half width and half height at a distance of one.
    """
    ahead = direction(framing.azimuth, framing.elevation)
    up = direction(framing.azimuth, framing.elevation + 90)
    axes = np.array([np.cross(ahead, up), up, ahead])
    places, radii = centres @ axes.T, radii[:, None]
    middle = ((places - radii).min(0) + (places + radii).max(0)) / 2
    offsets = places - middle
    needed = _AROUND_MARGIN * (np.abs(offsets[:, :2]) + radii) / slopes - offsets[:, 2:]
    return framing._replace(lookat=middle @ axes, distance=float(needed.max()))


def _hits(triangles: np.ndarray, start: np.ndarray, line: np.ndarray) -> bool:
    """A line meets a triangle if it passes all three edges on one side, and ends beyond it."""
    first, second, third = np.moveaxis(triangles - start, 1, 0)
    sides = np.stack(
        [np.cross(a, b) @ line for a, b in ((first, second), (second, third), (third, first))]
    )
    volume, total = (np.cross(first, second) * third).sum(1), sides.sum(0)
    passes = (sides >= 0).all(0) | (sides <= 0).all(0)
    return bool((passes & (volume * total > 0) & (np.abs(volume) < np.abs(total))).any())
