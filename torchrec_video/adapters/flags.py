"""Reading done flags, reset masks and scalars for the chosen envs, on their device."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.adapters.selection import Selection
from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.step import TERMINATED, TRUNCATED

_FLAGS = ("done", "terminated", "truncated")

Flags = list[list[Tensor]]  # the entries of each of _FLAGS


def keys_named(data: TensorDictBase, *names: str) -> list[Key]:
    """Those at the root if there are any, as they rule the agents' ones, else the nested ones."""
    if at_root := [name for name in names if data.get(name, None) is not None]:
        return list(at_root)
    return [key for key in data.keys(True, True) if key_parts(key)[-1] in names]


def reset_mask(data: TensorDictBase | None, selection: Selection) -> Tensor | None:
    if data is None or not selection.batch_size:
        return None
    return _any_of((data.get(key) for key in keys_named(data, "_reset")), selection)


def done_flags(data: TensorDictBase) -> Flags:
    groups = {key_parts(key)[:-1] for key in keys_named(data, *_FLAGS)}
    found = [[data.get((*group, name), None) for group in groups] for name in _FLAGS]
    return [[entry for entry in entries if entry is not None] for entries in found]


def fingerprint(flags: Flags) -> list[list[tuple[int, int | None]]]:
    """It changes when they are replaced or edited, and needs no look at their values."""
    return [[(id(entry), edit_count(entry)) for entry in entries] for entries in flags]


def edit_count(tensor: Tensor) -> int | None:
    """How often it was changed in place. Under `inference_mode` torch does not count."""
    return None if tensor.is_inference() else tensor._version


def outcomes(flags: Flags, selection: Selection) -> Tensor | None:
    """For each row 0 while it runs, else TERMINATED, TRUNCATED or their sum. `None` is all 0."""
    if _are_known_clear([entry for entries in flags for entry in entries]):
        return None
    done, terminated, truncated = (_any_of(entries, selection) for entries in flags)
    if terminated is None:
        if done is None:
            return None if truncated is None else truncated * TRUNCATED
        terminated = done if truncated is None else done & ~truncated
    elif done is not None:
        unexplained = done & ~terminated
        truncated = unexplained if truncated is None else truncated | unexplained
    code = terminated * TERMINATED
    return code if truncated is None else code.add_(truncated, alpha=TRUNCATED)


def any_done(data: TensorDictBase, selection: Selection) -> Tensor | None:
    entries = [data.get(key) for key in keys_named(data, "done")]
    return None if _are_known_clear(entries) else _any_of(entries, selection)


def scalar(data: TensorDictBase, key: Key, selection: Selection) -> Tensor | None:
    """The entry as one number for each row, or `None` if it is missing or is not that."""
    entry = data.get(key, None) if key in data.keys(True) else None
    if not isinstance(entry, Tensor) or entry.numel() != data.batch_size.numel():
        return None
    return selection(entry.detach()).reshape(len(selection))


def _are_known_clear(entries: list[Tensor]) -> bool:
    """Most steps end nothing, and on a CPU looking costs less than combining the flags."""
    return all(entry.is_cpu and not np.count_nonzero(entry.numpy()) for entry in entries)


def _any_of(entries: Iterable[Tensor], selection: Selection) -> Tensor | None:
    rows = [selection.flags(entry) for entry in entries]
    return functools.reduce(torch.logical_or, rows) if rows else None
