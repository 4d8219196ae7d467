"""The newest steps' columns, each allocated once on its own device."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from torchrec_video.threads.copies import Copies
from torchrec_video.threads.streams import Streams
from torchrec_video.timeline.slots import Slots

_MAX_SPARE_BYTES = 256 * 2**20  # for each column


class Ring:
    """Holds the newest rows' pictures and entries, and overwrites the oldest.

    Each column is `[slots, envs, ...]`. Serial number `n` has the slot `n % slots`.

    Beyond the slots that are needed, a column has as many `spare` ones as fit. Those let the steps
    of a block go by before the host reads the first.
    """

    def __init__(self, needed: int, spare: int, streams: Streams) -> None:
        self.needed = needed
        self.spare = spare
        self.columns: dict[Hashable, Tensor] = {}
        self.written: dict[Hashable, Slots] = {}  # the same, in the order that they are written in
        self._orders: dict[Hashable, Callable[[Tensor], Tensor]] = {}
        self._streams = streams

    @property
    def slots(self) -> int:
        """The number of slots that every column has at least."""
        return self.needed + self.spare

    def allocate(
        self,
        name: Hashable,
        shape: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
        as_written: Callable[[Tensor], Tensor] = lambda column: column,
    ) -> None:
        """Add a column whose slots have this `shape`, or raise if it does not fit in the memory.

        `as_written` gives a view of the column in the order that `slot` and `write` use.
        """
        slot_bytes = max(1, math.prod(shape) * dtype.itemsize)
        held = [column for column in self.columns.values() if column.device == device]
        needed_bytes = sum(column.nbytes // len(column) for column in held) * self.needed
        spare_bytes = sum(column.nbytes for column in held) - needed_bytes
        room = check_memory(needed_bytes + self.needed * slot_bytes, device, spare_bytes)
        self.spare = min(self.spare, int(min(room / 2, _MAX_SPARE_BYTES)) // slot_bytes)
        self._streams.add(device)
        self._orders[name] = as_written
        with torch.inference_mode(False):  # it must still be writable during training
            column = torch.empty(self.slots, *shape, dtype=dtype, device=device)
            # One assignment, so that an interrupt leaves both or neither.
            self.written[name], self.columns[name] = Slots(as_written(column)), column

    def lengthen(self, needed: int, spare: int, newest_serial: int) -> None:
        """Give every column more slots, and keep what has been written up to that serial number."""
        longer = Ring(needed, spare, self._streams)
        for name, old in self.columns.items():
            longer.allocate(name, old.shape[1:], old.dtype, old.device, self._orders[name])
            new = longer.columns[name]
            for serial in range(max(0, newest_serial + 1 - len(old)), newest_serial + 1):
                new[serial % len(new)] = old[serial % len(old)]
        vars(self).update(vars(longer))  # in one step, so that an interrupt leaves one or the other

    def convert(self, name: Hashable, dtype: torch.dtype) -> None:
        """Change the dtype of a column that is written in its own order."""
        with torch.inference_mode(False):
            column = self.columns[name].to(dtype)
            self.written[name], self.columns[name] = Slots(column), column

    def free(self, name: Hashable) -> None:
        del self.columns[name], self.written[name], self._orders[name]

    def slot(self, name: Hashable, serial: int) -> Tensor:
        """Return the view of a column that this serial number is written to."""
        views = self.written[name].views
        return views[serial % len(views)]

    def write(self, serial: int, columns: Mapping[Any, Tensor], copies: Copies) -> None:
        """Add to `copies` a copy of each tensor into this serial number's slot."""
        for name, column in columns.items():
            views = self.written[name].views
            copies.add(views[serial % len(views)], column)


def check_memory(size: int, device: torch.device, spare: int = 0) -> float:
    """Raise if a history of `size` bytes is over its share, and else return what is left of that.

    The bytes of `spare` slots count as free.
    """
    free = free_memory(device) + spare
    if size > free / 2:
        raise ValueError(
            f"The history for events would take {size / 1e9:.3g} GB, and {device} has "
            f"{free / 1e9:.3g} GB free, of which it may take half. Lower Event(before=), watch "
            "fewer with envs= or in_keys=, or shrink the pictures with Camera(size=) or max_size=."
        )
    return max(0, free / 2 - size - spare)


def free_memory(device: torch.device) -> float:
    """Return the bytes that can still be allocated on the device."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free: int = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, unless it is "max"
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
