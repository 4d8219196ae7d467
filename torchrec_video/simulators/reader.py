"""What each family of simulators provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from torchrec_video.simulators.scene import Scene

UNKNOWN_STEP = -9  # for a reading that may come any number of steps after the last
OWN_STATE = "For all of it, pass Replay(draw, state=) with a draw function of your own."
UNKNOWN_CAMERA = (
    "Replay.mujoco cannot tell which camera this env renders with, so the clips show the model's "
    "first one, or else the free one. Choose with Replay.mujoco(camera=)."
)


class ReadMarkers(Protocol):
    """Reads the moving arrays that a scene's markers are made of."""

    def __call__(self, warn: Callable[[str], None], /) -> Mapping[str, Any]:
        """Return the arrays by their names, and call `warn` with any warning."""


class Reading(NamedTuple):
    """Holds one simulator at one moment. `held` and `moving` together are its state.

    Attributes:
        scene: Its model, and how to look at that.
        held: What seldom changes, such as a goal. These arrays are never written to again.
        moving: What changes on every step. For one env they are copies.
        warnings: What its picture will lack.
        is_batch: Whether the arrays have many envs first. Then `moving` stays on its device and
            keeps its shapes, and only the first reading's `scene` and `held` count.
        markers: Reads further moving arrays, if this is a batch that can have a task's markers.
        before_reset: The env as it was just before a reset since its last step, if it is asked.
    """

    scene: Scene
    held: Mapping[str, np.ndarray]
    moving: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    is_batch: bool = False
    markers: ReadMarkers | None = None
    before_reset: Reading | None = None


class Reader:
    """Follows one env. It must neither change that env nor keep it alive."""

    def read(self, env: Any, step: int) -> Reading:
        """Return the env as it is now. `step` counts the recorder's steps, read or not."""
        raise NotImplementedError
