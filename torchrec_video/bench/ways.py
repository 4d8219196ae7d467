"""The ways to record that are compared."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from tensordict import TensorDict
from torch import Tensor
from torchrl.record import CSVLogger, VideoRecorder

from torchrec_video.compose.camera import Camera
from torchrec_video.recorder import Recorder

ON_GPU, COPY_FIRST = "compose on the GPU", "copy, then compose on the CPU"
ON_CPU, TORCHRL = "compose on the CPU", "TorchRL's VideoRecorder"


class Take(Protocol):
    """One clip that is being recorded."""

    def step(self, data: TensorDict) -> None: ...

    def catch_up(self) -> None:
        """Wait for the work in the background."""

    def finish(self) -> None:
        """Write the file."""


class _Ours(NamedTuple):
    recorder: Recorder
    copies_first: bool

    def step(self, data: TensorDict) -> None:
        data = data.to("cpu", non_blocking=False) if self.copies_first else data
        self.recorder._step(data, data)

    def catch_up(self) -> None:
        self.recorder.flush()

    def finish(self) -> None:
        self.recorder.close()


class _TorchRLs(NamedTuple):
    recorder: VideoRecorder

    def step(self, data: TensorDict) -> None:
        self.recorder._step(data, data.copy())

    def catch_up(self) -> None:
        """It does nothing in the background."""

    def finish(self) -> None:
        self.recorder.dump()


@contextlib.contextmanager
def recording(way: str, sample: TensorDict) -> Iterator[Take]:
    """Record one clip into a folder that is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="torchrec_video_bench_") as folder:
        if way == TORCHRL:
            logger, keys = CSVLogger("bench", folder, video_format="mp4"), list(sample.keys())
            yield _TorchRLs(VideoRecorder(logger, "video", keys, skip=1, make_grid=True))
        else:
            with Recorder(folder, in_keys=_cameras(sample)) as recorder:
                yield _Ours(recorder, copies_first=way == COPY_FIRST)


def composed(steps: list[TensorDict], way: str) -> Tensor:
    """Return the frames that one of our ways makes of these steps, as uint8 `[T, 3, H, W]`."""
    with tempfile.TemporaryDirectory(prefix="torchrec_video_bench_") as folder:
        with Recorder(Path(folder), in_keys=_cameras(steps[0]), format="png") as recorder:
            for data in steps:
                _Ours(recorder, copies_first=way == COPY_FIRST).step(data)
            (clip,) = recorder.dump()
        return clip.frames()


def _cameras(sample: TensorDict) -> list[Camera]:
    return [
        Camera(key, channels="first" if pixels.is_floating_point() else "last")
        for key, pixels in sample.items()
    ]
