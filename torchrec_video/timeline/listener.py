"""Who gets a TorchRL env's steps and resets: a `Timeline`, or the drop-in."""

from __future__ import annotations

from typing import Protocol

from torchrec_video.steps.step import Ends, Reset, Step
from torchrec_video.threads.host_copy import Column


class Listener(Protocol):
    """Takes in an env's steps and resets.

    It gets each `before_` call while the env still shows its old pictures.
    """

    @property
    def is_recording(self) -> bool:
        """Whether a clip is taking the pictures as they go by."""

    @property
    def is_quiet(self) -> bool:
        """Whether the last step went into a block, and the next needs no `before_step`."""

    def before_step(self, is_partial: bool, may_withhold: bool) -> None:
        """Hold the pictures that a frame could still need.

        An env may keep its picture if only some envs will step, or if it may withhold one.
        """

    def will_idle(self) -> bool:
        """Say whether no triggered clip will show the coming step, and keep to that."""

    def step(self, step: Step) -> None:
        """Take in a step."""

    def end(self, ends: Ends, moved: Column | None) -> None:
        """End episodes between steps, as a time limit outside the recorder does."""

    def close_ended(self, only_to_render: bool = False) -> None:
        """Close the triggered clips of the episodes that `end` has ended.

        `only_to_render` puts that off, unless a last frame may have to be rendered now.
        """

    def before_reset(self, mask: Column | None, can_render: bool = True) -> None:
        """End the episodes of the envs that are about to be reset. `None` is all envs."""

    def reset(self, reset: Reset) -> None:
        """Take in a reset."""
