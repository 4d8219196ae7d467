"""Combining masks of envs, on the host or on a device."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from torchrec_video.threads.host_copy import Column, as_bools, as_column


def as_mask(flags: Column | None) -> Column | None:
    """Turn flags of any dtype into bools, which are NumPy's if they are on the host."""
    if isinstance(flags, Tensor):
        flags = as_column(flags)
    return as_bools(flags)


def if_any(mask: Column | None) -> Column | None:
    """Return `None` for a mask of no env, where that can be known without waiting for a device."""
    if isinstance(mask, np.ndarray) and not np.count_nonzero(mask):
        return None
    return mask


def any_of(flags: Iterable[Column | None]) -> Column | None:
    """Return a new mask of the envs that have any of these flags."""
    masks = []
    for column in flags:
        if column is not None and (mask := if_any(as_mask(column))) is not None:
            masks.append(mask)
    if not masks:
        return None
    if len(masks) == 1:
        return masks[0] | False  # a copy, as the env may reuse its own
    return functools.reduce(either, masks)


def either(first: Column, second: Column) -> Column:
    return operator.or_(*_on_one_device(first, second))


def both(first: Column, second: Column) -> Column:
    return operator.and_(*_on_one_device(first, second))


def _on_one_device(first: Column, second: Column) -> tuple[Column, Column]:
    if isinstance(first, Tensor) == isinstance(second, Tensor):
        return first, second
    device = first.device if isinstance(first, Tensor) else second.device
    first, second = (
        torch.as_tensor(x).to(device, non_blocking=device.type == "cuda") for x in (first, second)
    )
    return first, second
