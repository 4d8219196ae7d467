"""The one member that a `Recorder` shares with its clones."""

from __future__ import annotations

import weakref
from typing import Any

from torchrec_video.adapters.compiled import CompiledHooks
from torchrec_video.adapters.hooks import Hooks
from torchrec_video.recording import Recording


class Handle:
    """When the last clone is garbage-collected so is this, which finishes the open clips.

    The `Recording` could not tell, because its exit hook keeps it alive.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.hooks = Hooks(recording)
        self.compiled = CompiledHooks(self.hooks, recording.settings)
        weakref.finalize(self, recording.close_collected).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.recording,)
