"""Consecutive steps whose small columns lie side by side, and go to the host together."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.factors import FactorGroup
from torchrec_video.steps.step import Restarts
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column, HostCopy, as_column
from torchrec_video.timeline.events import Cause
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.slots import Slots

BLOCK_STEPS = 32
_HOST_FACTOR = 4  # on the host no event waits for the end of its block, so blocks are longer
_MAX_STEPS = 125  # they are counted in int8, and two such blocks fill a stretch of the counts
_MAX_BLOCK_BYTES = 64 * 2**20
_FLAGS = frozenset(("terminated", "truncated", "done", "first", "success"))
Layout = tuple[tuple[object, ...], ...]  # each column's name, shape, dtype and device


def layout_of(columns: Mapping[Hashable, Column]) -> Layout:
    """Return what decides whether some columns fit the same buffers."""
    return tuple(
        [
            (name, x.shape, x.dtype, None if type(x) is np.ndarray else x.device)
            for name, x in columns.items()
        ]
    )


class Kind(NamedTuple):
    """The columns of one kind share a buffer of `[columns, steps, *shape]`."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    is_factor: bool  # nothing needs such a column once its block is read


class Buffers:
    """Room for the columns of one layout. It serves one block after another.

    A flag of any dtype becomes a bool as it is copied, which costs the device no op of its own.
    """

    def __init__(self, columns: Mapping[Hashable, Column]) -> None:
        names: dict[Kind, list[Hashable]] = collections.defaultdict(list)
        for name, column in columns.items():
            names[_kind_of(name, column)].append(name)
        size = sum(math.prod(x.shape) * x.dtype.itemsize * len(names[x]) for x in names)
        self.is_on_host = all(map(_is_on_host, names))
        most = BLOCK_STEPS * (_HOST_FACTOR if self.is_on_host else 1)
        self.steps = max(1, min(most, _MAX_STEPS, _MAX_BLOCK_BYTES // max(1, size)))
        self.places = {name: (kind, at) for kind in names for at, name in enumerate(names[kind])}
        self.by_kind: dict[Kind, Tensor] = {}
        self.slots: dict[Hashable, Slots] = {}
        with torch.inference_mode(False):  # they must still be writable during training
            for kind, own in names.items():
                shape = len(own), self.steps, *kind.shape
                self.by_kind[kind] = torch.empty(shape, dtype=kind.dtype, device=kind.device)
                self.slots.update(zip(own, map(Slots, self.by_kind[kind].unbind()), strict=True))
        self.arrays = {  # the same memory
            name: slots.column.numpy() for name, slots in self.slots.items() if slots.column.is_cpu
        }
        self.causes = [(name, x) for name, x in self.arrays.items() if isinstance(name, Cause)]

    def write(self, step: int, columns: Mapping[Hashable, Column], copies: Copies) -> None:
        """Write one step's columns: at once on the host, and else by adding them to `copies`."""
        for name, column in columns.items():
            if name in self.arrays:
                if type(column) is not np.ndarray:
                    column = as_column(column.cpu())
                self.arrays[name][step] = column
            else:
                copies.add(self.slots[name].views[step], as_tensor(column))


def _is_on_host(kind: Kind) -> bool:
    return kind.device.type == "cpu"


def _kind_of(name: Hashable, column: Column) -> Kind:
    if isinstance(column, np.ndarray):
        column = torch.from_numpy(np.empty(column.shape, column.dtype.newbyteorder("=")))
    dtype = column.dtype
    if name in _FLAGS or isinstance(name, Cause):
        dtype = torch.bool
    elif dtype is torch.bfloat16:  # NumPy lacks it
        dtype = torch.float32
    return Kind(tuple(column.shape), dtype, column.device, type(name) is FactorGroup)


class Block:
    """Some steps in one `Buffers`, whose rows get their columns only when the block is read.

    A step's automatic reset is the row after it.
    """

    def __init__(self, buffers: Buffers, restarts: Restarts) -> None:
        self.buffers = buffers
        self.restarts = restarts
        self.rows: list[Row] = []
        self.rows_a_step = 2 if restarts.is_within_step else 1
        self.steps_read = 0
        self.copy: HostCopy | None = None  # once it takes no further step
        self._uncopied: dict[Kind, np.ndarray] = {}
        self._columns: dict[Hashable, np.ndarray] | None = None

    @property
    def steps(self) -> int:
        return len(self.rows) // self.rows_a_step

    @property
    def steps_left(self) -> int:
        return self.steps - self.steps_read

    @property
    def serial(self) -> int:
        """The serial number of its newest step."""
        return self.rows[-1].serial if self.rows else 0

    def start_copy(self, is_read_next: bool = False) -> None:
        """Start copying the steps so far to the host.

        With `is_read_next`, the block is read before its buffers are written again.
        """
        if self.copy is not None:
            return
        parts = {kind: x[:, : self.steps] for kind, x in self.buffers.by_kind.items()}
        if is_read_next and self.buffers.is_on_host:
            self._uncopied = {kind: x.numpy() for kind, x in parts.items() if kind.is_factor}
        self.copy = HostCopy({kind: x for kind, x in parts.items() if kind not in self._uncopied})

    def get(self) -> dict[Hashable, np.ndarray]:
        """Return each column as `[steps, ...]`. This waits if the copy has not arrived."""
        if self._columns is None:
            assert self.copy is not None
            by_kind, places = self.copy.get() | self._uncopied, self.buffers.places
            self._columns = {name: by_kind[kind][at] for name, (kind, at) in places.items()}
        return self._columns
