"""How many steps a simulator takes in a second of its own time."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

_TIMESTEP_NAMES = "control_timestep", "step_dt", "dt"  # dm_control, Isaac Lab, Brax and others


def rate_of(attribute: Callable[[str], Any]) -> float | None:
    """Work out the rate from a simulator's attributes, of which a missing one is `None`."""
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


def rate_of_env(env: object) -> float | None:
    """Return the steps in a second of the unwrapped env, or `None` if it does not tell."""
    base = getattr(env, "unwrapped", env)
    return rate_of(lambda name: getattr(base, name, None))
