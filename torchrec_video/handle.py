"""The one member that a recorder shares with its clones."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torchrec_video.recording import Recording
from torchrec_video.steps.step import Batch
from torchrec_video.timeline.listener import Listener


class Handle:
    """Holds the recording, and finishes its open clips when the last clone is garbage-collected.

    The `Recording` could not tell, because its exit hook keeps it alive.

    Attributes:
        listen: Gives who gets a TorchRL env's steps, if that is not a timeline of the recording.
        hooks: The transform's, which it makes once TorchRL is there.
    """

    def __init__(
        self, recording: Recording, listen: Callable[[Batch], Listener] | None = None
    ) -> None:
        self.recording, self.listen = recording, listen
        self.hooks: Any = None
        weakref.finalize(self, recording.close_collected).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.recording, self.listen)
