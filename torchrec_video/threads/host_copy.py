"""Reading from a device without waiting for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.threads.streams import Arrival

# Values with the envs first. On the host they are NumPy's, as its small ops are much faster.
Column = Any
TORCH_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))  # those of NumPy that torch has too
BOOLS = frozenset((np.dtype(bool), torch.bool))


def as_column(tensor: Tensor) -> Column:
    """It shares the tensor's memory, unless that is bfloat16, which NumPy lacks."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if not tensor.is_cpu:
        return tensor
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()


def as_bools(flags: Column | None) -> Column | None:
    """A flag of any dtype counts where it is not zero."""
    return flags if flags is None or flags.dtype in BOOLS else flags != 0


class HostCopy:
    """Starts copying some columns at once. Those of the host have always arrived."""

    def __init__(self, columns: Mapping[Any, Column | None], is_private: bool = False) -> None:
        """With `is_private`, nobody else holds the columns, so the host's need no copy."""
        self._arrays: dict[Any, np.ndarray] = {}
        self._tensors: dict[Any, Tensor] = {}
        devices = set()
        for name, column in columns.items():
            if column is None:
                continue
            if not isinstance(column, np.ndarray):
                column = as_column(column)
            if isinstance(column, np.ndarray):
                self._arrays[name] = column if is_private else column.copy()
            else:
                self._tensors[name] = column.to("cpu", non_blocking=column.is_cuda)
                if column.is_cuda:
                    devices.add(column.device)
        self._arrivals = list(map(Arrival, map(torch.cuda.current_stream, devices)))

    @property
    def is_from_gpu(self) -> bool:
        return bool(self._arrivals)

    def has_arrived(self) -> bool:
        return not self._arrivals or all(map(Arrival.has_passed, self._arrivals))

    def get(self, in_background: bool = False) -> dict[Any, np.ndarray]:
        """This waits if the copy has not arrived. Columns that were `None` are left out."""
        if not (tensors := self._tensors):
            return self._arrays
        for arrival in self._arrivals:
            arrival.wait(in_background)
        arrays = self._arrays | {name: as_column(x) for name, x in tensors.items()}
        self._arrays, self._tensors = arrays, {}
        return arrays
