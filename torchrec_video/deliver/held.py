"""A clip as `Keep` sees it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchrec_video.deliver.protocol import Undrawn
from torchrec_video.stored.clip import Clip


@dataclass(eq=False)
class Held:
    """One clip with all its cameras. They are made in the order that the clips ended."""

    clip: Clip  # its first camera's
    size: int
    discards: Sequence[Callable[[], None]]
    is_requested: bool = False
    is_split: bool = False  # a request ended it
    states: Undrawn | None = None
    models: dict[Path, int] = field(default_factory=dict)  # with their sizes. Clips share them
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def is_pinned(self) -> bool:
        return self.states is not None and self.states.is_pinned

    @property
    def is_cut_short(self) -> bool:
        return self.is_split or not self.clip.complete
