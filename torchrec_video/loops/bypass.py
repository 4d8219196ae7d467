"""Noticing an env that is stepped past its recorder's wrapper."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable

from torchrec_video.loops.simulator import Simulator
from torchrec_video.simulators.hooks import call_before


def warn_if_bypassed(simulator: Simulator) -> Callable[[], None]:
    """Watch for a step that skips the wrapper, and return a function that ends the watch.

    The wrapper calls that at its first reset or step. Only a simulator's own batch is watched.
    Other envs are often used beside their wrappers.
    """
    base = simulator.base

    def warn(env: object) -> None:
        stop()
        warnings.warn(
            f"{type(env).__name__} took a step, but no step has come through the wrapper that "
            "Recorder.wrap returned, so it is not recorded. Use that wrapper as the env, and wrap "
            "outside anything that keeps only `unwrapped`, such as multi_agent_to_single_agent.",
            stacklevel=3,
        )

    stop: Callable[[], None] = _do_nothing
    with contextlib.suppress(TypeError):  # an env may have no attributes of its own
        if simulator.size and not simulator.is_vector and hasattr(type(base), "step"):
            stop = call_before(base, "step", warn)
    return stop


def _do_nothing() -> None:
    pass
