"""What `Recorder` and `VideoRecorder` share, and how they become TorchRL transforms.

Importing TorchRL changes a process: it sets the start method of `multiprocessing`, and turns off
the checks of `torch.distributions`. So this package never imports it first. `RecorderBase` begins
as a plain `nn.Module`, and gets `RecordingTransform` as its base as soon as anyone imports TorchRL.
"""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import wrapt

from torchrec_video.handle import Handle
from torchrec_video.recording import Recording, Stats

if TYPE_CHECKING:
    from torchrec_video.torchrl.transform import RecordingTransform as Module
else:
    from torch.nn import Module

Self = TypeVar("Self")
_built_before_torchrl: weakref.WeakSet[RecorderBase] = weakref.WeakSet()


class RecorderBase(Module):
    """Holds a recording, closes it, and saves its counters in a `state_dict`."""

    def __init__(self, handle: Handle) -> None:
        torch.nn.Module.__init__(self)
        self._use(handle)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_container": None} | state)  # which TorchRL expects
        self._use(self._handle)

    @property
    def stats(self) -> Stats:
        """So far: `clips`, `frames`, `seconds_waited`, `events`, `events_missed`, `counts`."""
        return self._recording.stats()

    def flush(self) -> None:
        """Wait until the queued frames are encoded and the ended clips delivered. It ends none.

        An open clip's newest frame is not queued while it may still get a border or the policy's
        values.
        """
        self._recording.flush()

    def close(self) -> None:
        """Finish all clips and free the threads and buffers. A later step starts a new clip."""
        self._recording.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = self._recording.settings
        places = [str(p) if hasattr(p, "__fspath__") else type(p).__name__ for p in settings.places]
        return f"{type(self).__name__}(to={places}, tag={settings.tag!r})"

    @property
    def _recording(self) -> Recording:
        return self._handle.recording

    def _use(self, handle: Handle) -> None:
        self._handle = handle
        if set_up_transform := getattr(super(), "_set_up_transform", None):
            set_up_transform()
        else:
            _built_before_torchrl.add(self)

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        steps, episodes = self._recording.counters()
        destination[f"{prefix}counters"] = torch.tensor([steps, *episodes], device="cpu")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        # A checkpoint from before the recorder was added has no counters, and still loads.
        if (counters := state_dict.get(f"{prefix}counters")) is not None:
            steps, *episodes = counters.tolist()
            self._recording.restore(steps, episodes)


@wrapt.when_imported("torchrl")
def _become_a_transform(torchrl: ModuleType) -> None:
    from torchrec_video.torchrl.transform import RecordingTransform

    RecorderBase.__bases__ = (RecordingTransform,)
    for recorder in list(_built_before_torchrl):
        recorder._use(recorder._handle)
