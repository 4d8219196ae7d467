"""Reading from a device without waiting for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.threads.native import allow_beside_graph_capture

# Values with the envs first. On the host they are NumPy's, as its small ops are much faster.
Column = Any
# Older CUDA kernels write every target in the dtype of the first, and so past the end of a bool.
_MIXES_DTYPES = torch.__version__ >= "2.11"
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
        self._arrivals: dict[torch.device, torch.cuda.Event] = {}
        for name, column in columns.items():
            if column is None:
                continue
            if not isinstance(column, np.ndarray):
                column = as_column(column)
            if isinstance(column, np.ndarray):
                self._arrays[name] = column if is_private else column.copy()
            else:
                self._tensors[name] = column.to("cpu", non_blocking=column.is_cuda)
                if column.is_cuda and column.device not in self._arrivals:
                    self._arrivals[column.device] = torch.cuda.Event(blocking=True)
        for device, arrival in self._arrivals.items():
            arrival.record(torch.cuda.current_stream(device))

    def has_arrived(self) -> bool:
        return not self._arrivals or all(arrival.query() for arrival in self._arrivals.values())

    def get(self, in_background: bool = False) -> dict[Any, np.ndarray]:
        """This waits if the copy has not arrived. Columns that were `None` are left out."""
        if not (tensors := self._tensors):
            return self._arrays
        if in_background:
            allow_beside_graph_capture()
        for arrival in self._arrivals.values():
            arrival.synchronize()
        arrays = self._arrays | {name: as_column(x) for name, x in tensors.items()}
        self._arrays, self._tensors = arrays, {}
        return arrays


class Copies:
    """Copies between tensors, which are gathered to run as one op."""

    __slots__ = "sources", "targets"

    def __init__(self) -> None:
        self.targets: list[Tensor] = []
        self.sources: list[Tensor] = []

    def run(self) -> None:
        if self.targets and (_MIXES_DTYPES or not any(x.is_cuda for x in self.targets)):
            torch._foreach_copy_(self.targets, self.sources)
        elif self.targets:
            for dtype in {target.dtype for target in self.targets}:
                own = [at for at, target in enumerate(self.targets) if target.dtype == dtype]
                torch._foreach_copy_(
                    [self.targets[at] for at in own], [self.sources[at] for at in own]
                )
