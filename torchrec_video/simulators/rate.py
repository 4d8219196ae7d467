"""How many steps a simulator takes in a second of its own time."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from torchrec_video.simulators.layers import layers_of
from torchrec_video.simulators.members import has_members, on_first_member

_TIMESTEP_NAMES = "control_timestep", "step_dt", "dt"  # dm_control, Isaac Lab, Brax and others
_ATARIS_RATE = 60  # its metadata say 30, however many frames a step takes
_REPEATING_WRAPPER = re.compile(r"Skip|Repeat|AtariPreprocessing")
_NUMBER_OF_REPEATS = re.compile(r"_?((frame_?)?skip|(action_|num_|n_)?repeats?|amount)")


def rate_of(attribute: Callable[[str], Any]) -> float | None:
    """Work out the rate from a simulator's attributes, of which a missing one is `None`."""
    if frames := atari_frames_a_step(attribute):
        return _ATARIS_RATE / frames
    metadata = attribute("metadata")
    if isinstance(metadata, dict) and metadata.get("render_fps"):
        return float(metadata["render_fps"])
    for name in _TIMESTEP_NAMES:
        seconds = attribute(name)
        if callable(seconds):
            seconds = seconds()
        if getattr(seconds, "ndim", None) == 0:
            seconds = seconds.item()
        if isinstance(seconds, Real) and float(seconds) > 0:
            return 1 / float(seconds)
    return None


def atari_frames_a_step(attribute: Callable[[str], Any]) -> float | None:
    """Return how many frames an Atari env plays in a step, or `None` for any other env."""
    frames = attribute("_frameskip")
    if frames is None or attribute("_game") is None:
        return None
    return frames if isinstance(frames, int) else statistics.mean(range(*frames))


def rate_of_env(env: object) -> float | None:
    """Return the steps in a second of an env with any wrappers, or `None` if it does not tell."""
    base = getattr(env, "unwrapped", env)

    def attribute(name: str) -> Any:
        return metadata_of(env) if name == "metadata" else getattr(base, name, None)

    rate = on_first_member(base, rate_of_env) if has_members(base) else None
    if (rate := rate or rate_of(attribute)) is None:
        return None
    *wrappers, _ = layers_of(env)
    return rate / math.prod(map(_repeats_of, wrappers))


def metadata_of(env: object) -> dict[str, Any]:
    """Return the base env's metadata, with what its wrappers have changed."""
    found = (getattr(layer, "metadata", None) for layer in (getattr(env, "unwrapped", env), env))
    return {name: x for each in found if isinstance(each, Mapping) for name, x in each.items()}


def _repeats_of(wrapper: object) -> int:
    """Return how many steps of its env a wrapper takes in one of its own."""
    if _REPEATING_WRAPPER.search(type(wrapper).__name__):
        for name, value in getattr(wrapper, "__dict__", {}).items():
            if _NUMBER_OF_REPEATS.fullmatch(name) and type(value) is int and value > 0:
                return value
    return 1
