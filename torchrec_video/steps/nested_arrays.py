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


def copied(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: copied(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return (list if isinstance(data, list) else tuple)(map(copied, data))
    if isinstance(data, np.ndarray):
        return data.copy()
    is_array = hasattr(data, "__dlpack__") or hasattr(data, "__array_interface__")
    return as_tensor(data).clone() if is_array else data


class Snapshot:
    """Copies the same things on each step, into tensors that it reuses."""

    def __init__(self) -> None:
        self._newest: Any = None

    def __call__(self, data: Any, copies: Copies) -> Any:
        """Return a copy, which is true from when `copies` has run until the next call."""
        self._newest = _copied_into(self._newest, data, copies)
        return self._newest


def _copied_into(old: Any, data: Any, copies: Copies) -> Any:
    if type(data) is Tensor:
        form = data.shape, data.dtype, data.device
        if type(old) is not Tensor or (old.shape, old.dtype, old.device) != form:
            with torch.inference_mode(False):  # it must be writable outside that mode too
                old = torch.empty(data.shape, dtype=data.dtype, device=data.device)
        copies.add(old, data.detach() if data.requires_grad else data)
        return old
    if isinstance(data, dict):
        old = old if isinstance(old, dict) else {}
        return {name: _copied_into(old.get(name), x, copies) for name, x in data.items()}
    return None if data is None else copied(data)


def blank(data: Any) -> Any:
    """Of the same form, with NaN where that fits, and else with 0."""
    if isinstance(data, Mapping):
        return {name: blank(value) for name, value in data.items()}
    if isinstance(data, Tensor):
        return torch.full_like(data, torch.nan if data.is_floating_point() else 0)
    array = np.asarray(data)
    return np.full_like(array, np.nan) if array.dtype.kind == "f" else np.zeros_like(array)


def where(envs: Column, theirs: Any, others: Any) -> Any:
    """The rows of `theirs` for these envs. An entry that it lacks is as in `others`."""
    if isinstance(others, Mapping):
        return {name: where(envs, theirs.get(name, x), x) for name, x in others.items()}
    if isinstance(others, Tensor):
        mask = torch.as_tensor(envs).to(others.device, non_blocking=others.is_cuda)
        return torch.where(mask.reshape(_across(envs, others)), theirs, others)
    envs = envs.cpu().numpy() if isinstance(envs, Tensor) else envs
    return np.where(np.reshape(envs, _across(envs, others)), theirs, others)


def with_envs_first(data: Mapping[Any, Any], batch_size: tuple[int, ...]) -> dict[Any, Any]:
    """It checks that, and makes tensors of other libraries' arrays, which may be on a device."""
    checked = {}
    for name, value in data.items():
        if isinstance(value, Mapping):
            checked[name] = with_envs_first(value, batch_size)
            continue
        if hasattr(value, "shape") and not isinstance(value, Tensor | np.ndarray | np.generic):
            value = as_tensor(value)
        if (shape := tuple(np.shape(value)))[: len(batch_size)] != batch_size:
            raise ValueError(
                f"{name!r} has the shape {list(shape)}, but the batch is {list(batch_size)}. Each "
                "array has the envs first."
            )
        checked[name] = value
    return checked


def _across(envs: Column, array: Any) -> list[int]:
    """The shape in which a mask of envs covers the array's rows."""
    return [len(envs), *[1] * (np.ndim(array) - 1)][: np.ndim(array)]
