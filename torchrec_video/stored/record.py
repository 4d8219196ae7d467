"""The names of the arrays that a clip's `.npz` has for every frame, whatever `data=` names."""

from __future__ import annotations

ALWAYS_THERE = "episode_step", "reward", "return", "terminated", "truncated"
TERMINATED = 1  # the bits of an outcome
TRUNCATED = 2
_FOR_REDRAW = "_frame/"

# The array for each of a frame's values that overlays show without a key.
FIELDS = {
    "step": "episode_step",
    "return": "return",
    "env": f"{_FOR_REDRAW}env",
    "episode": f"{_FOR_REDRAW}episode",
    "outcome": f"{_FOR_REDRAW}outcome",  # for as long as `Outcome` shows it
    "success": f"{_FOR_REDRAW}success",  # with `success=`
}

# Before the name of a policy's entry: its value for the step that made the frame. A grid has no
# reset frames, so only this has the first point of an episode's curve.
BEFORE_FRAME = f"{_FOR_REDRAW}before/"


def is_for_redraw(name: str) -> bool:
    """Say whether the array is only for `redraw`. `Clip.data` and the player leave those out."""
    return name.startswith(_FOR_REDRAW)
