"""The newest steps' columns, each allocated once on its own device."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class Ring:
    """Each column is `[slots, envs, ...]`. Serial number `n` has the slot `n % slots`."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self.columns: dict[Any, Tensor] = {}
        self._views: dict[Any, Sequence[Tensor]] = {}

    def allocate(
        self,
        name: Any,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        as_written: Callable[[Tensor], Tensor] = lambda column: column,
    ) -> None:
        """`as_written` gives a view of the column in the order that `slot` and `write` use."""
        held = sum(column.nbytes for column in self.columns.values() if column.device == device)
        check_memory(held + self.slots * math.prod(shape) * dtype.itemsize, device)
        with torch.inference_mode(False):  # it must still be writable during training
            column = torch.empty(self.slots, *shape, dtype=dtype, device=device)
            self._views[name], self.columns[name] = as_written(column).unbind(), column

    def free(self, name: Any) -> None:
        del self.columns[name], self._views[name]

    def slot(self, name: Any, serial: int) -> Tensor:
        return self._views[name][serial % self.slots]

    def write(self, serial: int, columns: Mapping[Any, Tensor]) -> None:
        """In one op."""
        if columns:
            slots = [self._views[name][serial % self.slots] for name in columns]
            torch._foreach_copy_(slots, list(columns.values()))


def check_memory(size: int, device: torch.device) -> None:
    if size > (free := free_memory(device)) / 2:
        raise ValueError(
            f"The history for events would take {size / 1e9:.3g} GB, and {device} has "
            f"{free / 1e9:.3g} GB free, of which it may take half. Lower Event(before=), watch "
            "fewer with envs= or in_keys=, or shrink the pictures with Camera(size=) or max_size=."
        )


def free_memory(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = math.inf
    with contextlib.suppress(AttributeError, ValueError):  # Windows
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, IndexError):
        free = 1024 * int(
            re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0]
        )
    with contextlib.suppress(OSError, ValueError):  # a container's limit, unless it is "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
