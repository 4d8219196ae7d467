"""Who gets a TorchRL env's steps and resets: a `Timeline`, or the drop-in."""

from __future__ import annotations

from typing import Protocol

from torchrec_video.steps.step import Ends, Reset, Step
from torchrec_video.threads.host_copy import Column


class Listener(Protocol):
    """Gets each `before_` call while the env still shows its old pictures."""

    @property
    def is_recording(self) -> bool: ...

    @property
    def is_quiet(self) -> bool: ...

    def before_step(self, is_partial: bool, may_withhold: bool) -> None: ...

    def will_idle(self) -> bool: ...

    def step(self, step: Step) -> None: ...

    def end(self, ends: Ends, moved: Column | None) -> None: ...

    def close_ended(self, only_to_render: bool = False) -> None: ...

    def before_reset(self, mask: Column | None, can_render: bool = True) -> None: ...

    def reset(self, reset: Reset) -> None: ...
