"""Finding and checking the batch size of the `frames` that `add` gets, in any of their forms."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.loops.columns import ROLLOUT_HINT
from torchrec_video.simulators.fields import data_fields
from torchrec_video.steps.images import genesis_cameras, is_genesis_render


def with_data_fields(frames: object) -> object:
    """Replace a simulator's data by its fields. A function stays one, and gives the fields."""
    if callable(frames):
        return lambda: data_fields(frames())
    return data_fields(frames)


def batch_size_of(frames: object) -> tuple[int, ...]:
    """Return the batch size that images suggest, where no flags tell it."""
    if frames is None:
        return ()
    if isinstance(frames, Mapping):
        return max(map(batch_size_of, frames.values()), default=())
    if is_genesis_render(frames):
        return batch_size_of(genesis_cameras(frames))
    if isinstance(frames, list | tuple):
        return (len(frames),)
    shape = as_tensor(frames).shape
    if len(shape) < 4:
        return ()
    return (shape[0],)


def states_batch_size(states: object) -> tuple[int, ...]:
    """Return the batch size that states suggest, where no flags tell it."""
    if states is None:
        return ()
    if isinstance(states, list | tuple) and states and isinstance(states[0], Mapping):
        return (len(states),)
    if isinstance(states, Mapping):
        return min(map(states_batch_size, states.values()), default=())
    shape = as_tensor(states).shape
    if len(shape) < 2:
        return ()
    return (shape[0],)  # a matrix is read as a batch of vectors


def check_batch(frames: object, size: tuple[int, ...]) -> None:
    """Raise an error if the frames are of another number of envs than the batch has."""
    if isinstance(frames, np.ndarray | Tensor):
        shape: tuple[int, ...] = tuple(frames.shape)
        fits = not size or len(shape) < 4 or shape[0] == size[0]
    elif isinstance(frames, Mapping):
        for camera in frames.values():
            check_batch(camera, size)
        return
    elif is_genesis_render(frames):
        check_batch(genesis_cameras(frames), size)
        return
    elif isinstance(frames, list | tuple):
        shape = (len(frames),)
        fits = not size or len(frames) == size[0] or batch_size_of(frames[0]) == size
    elif frames is None:
        return
    else:
        check_batch(as_tensor(frames), size)
        return
    if not fits:
        raise ValueError(
            f"The frames have the shape {list(shape)}, but the batch has {size[0]} env(s), as its "
            "flags or first frames said. Give an image, a reward and a flag for each env. For a "
            "batch of another size, close() this Recorder first. " + ROLLOUT_HINT
        )
