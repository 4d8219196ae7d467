"""The `frames` of a call of `add` in any form: their batch size, and a copy of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.loops.columns import ROLLOUT_HINT
from torchrec_video.simulators.fields import data_fields
from torchrec_video.steps.images import as_cameras, has_gaps


def with_data_fields(frames: Any) -> Any:
    return (lambda: data_fields(frames())) if callable(frames) else data_fields(frames)


def batch_size_of(frames: Any) -> tuple[int, ...]:
    if isinstance(frames, Mapping):
        return max(map(batch_size_of, frames.values()), default=())
    if isinstance(frames, list | tuple):
        return batch_size_of(as_cameras(frames)) if has_gaps(frames) else (len(frames),)
    return () if frames is None or len(shape := as_tensor(frames).shape) < 4 else (shape[0],)


def states_batch_size(states: Any) -> tuple[int, ...]:
    """With no flags to tell, a matrix is a batch of vectors."""
    if isinstance(states, list | tuple) and states and isinstance(states[0], Mapping):
        return (len(states),)
    if isinstance(states, Mapping):
        return min(map(states_batch_size, states.values()), default=())
    return () if states is None or len(shape := as_tensor(states).shape) < 2 else (shape[0],)


def check_batch(frames: Any, size: tuple[int, ...]) -> None:
    if isinstance(frames, np.ndarray | Tensor):
        shape: tuple[int, ...] = tuple(frames.shape)
        fits = not size or len(shape) < 4 or shape[0] == size[0]
    elif isinstance(frames, Mapping):
        for camera in frames.values():
            check_batch(camera, size)
        return
    elif has_gaps(frames):
        return check_batch(as_cameras(frames), size)
    elif isinstance(frames, list | tuple):
        shape = (len(frames),)
        fits = not size or len(frames) == size[0] or batch_size_of(frames[0]) == size
    elif frames is None:
        return
    else:
        return check_batch(as_tensor(frames), size)
    if not fits:
        raise ValueError(
            f"The frames have the shape {list(shape)}, but the batch has {size[0]} env(s), as its "
            "flags or first frames said. Give an image, a reward and a flag for each env. For a "
            "batch of another size, close() this Recorder first. " + ROLLOUT_HINT
        )
