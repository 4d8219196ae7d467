"""Small operations on arrays of any library, and on mappings of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column

Nested = Any  # an array of any library, a plain value, or a mapping of further ones


def copied(data: object) -> Nested:
    """Copy every array in it. Those of libraries other than NumPy become tensors."""
    if isinstance(data, Mapping):
        return {name: copied(value) for name, value in data.items()}
    if isinstance(data, list):
        return list(map(copied, data))
    if isinstance(data, tuple):
        return tuple(map(copied, data))
    if isinstance(data, np.ndarray):
        return data.copy()
    if hasattr(data, "__dlpack__") or hasattr(data, "__array_interface__"):
        return as_tensor(data).clone()
    return data


class Snapshot:
    """A copy of the same arrays on each step, in tensors that are reused."""

    def __init__(self) -> None:
        self._newest: object = None

    def __call__(self, data: object, copies: Copies) -> Nested:
        """Return a copy, which is true from when `copies` has run until the next call."""
        self._newest = _copied_into(self._newest, data, copies)
        return self._newest


def _copied_into(old: object, data: object, copies: Copies) -> object:
    """Return a copy of `data` that reuses the tensors of `old` where they fit."""
    if type(data) is Tensor:
        form = data.shape, data.dtype, data.device
        if type(old) is not Tensor or (old.shape, old.dtype, old.device) != form:
            with torch.inference_mode(False):  # it must be writable outside that mode too
                old = torch.empty(data.shape, dtype=data.dtype, device=data.device)
        copies.add(old, data.detach() if data.requires_grad else data)
        return old
    if isinstance(data, dict):
        if not isinstance(old, dict):
            old = {}
        return {name: _copied_into(old.get(name), value, copies) for name, value in data.items()}
    if data is None:
        return None
    return copied(data)


def blank(data: object) -> Nested:
    """Return arrays of the same form, filled with NaN if they hold floats, and else with 0."""
    if isinstance(data, Mapping):
        return {name: blank(value) for name, value in data.items()}
    if isinstance(data, Tensor):
        return torch.full_like(data, torch.nan if data.is_floating_point() else 0)
    array = np.asarray(data)
    if array.dtype.kind == "f":
        return np.full_like(array, np.nan)
    return np.zeros_like(array)


def where(envs: Column, theirs: Nested, others: Nested) -> Nested:
    """Return the rows of `theirs` for the envs of a mask, and those of `others` for the rest.

    An entry that `theirs` lacks comes from `others` for all envs.
    """
    if isinstance(others, Mapping):
        return {name: where(envs, theirs.get(name, other), other) for name, other in others.items()}
    if isinstance(others, Tensor):
        mask = torch.as_tensor(envs).to(others.device, non_blocking=others.is_cuda)
        return torch.where(mask.reshape(_mask_shape(envs, others)), theirs, others)
    if isinstance(envs, Tensor):
        envs = envs.cpu().numpy()
    return np.where(np.reshape(envs, _mask_shape(envs, others)), theirs, others)


def with_envs_first(data: Mapping[str, Nested], batch_size: tuple[int, ...]) -> dict[str, Nested]:
    """Check that each array has the envs first, and return the entries.

    Other libraries' arrays become tensors, as they may be on a device.
    """
    checked = {}
    for name, value in data.items():
        if isinstance(value, Mapping):
            checked[name] = with_envs_first(value, batch_size)
            continue
        if hasattr(value, "shape") and not isinstance(value, Tensor | np.ndarray | np.generic):
            value = as_tensor(value)
        shape = tuple(np.shape(value))
        if shape[: len(batch_size)] != batch_size:
            raise ValueError(
                f"{name!r} has the shape {list(shape)}, but the batch is {list(batch_size)}. Each "
                "array has the envs first."
            )
        checked[name] = value
    return checked


def _mask_shape(envs: Column, array: Nested) -> list[int]:
    """Return the shape in which a mask of envs covers the array's rows."""
    dims = np.ndim(array)
    if dims == 0:
        return []
    return [len(envs)] + [1] * (dims - 1)
