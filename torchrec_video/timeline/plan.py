"""Remembering where a raw step's columns lay, so that steps of the same form need no search."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.threads.host_copy import Column, Copies, as_column
from torchrec_video.timeline.block import Buffers
from torchrec_video.timeline.row import Row
from torchrec_video.timeline.step import RawStep

_ARRAYS, _NESTED = (Tensor, np.ndarray), (dict, tuple, Mapping)
_SMALL_BYTES = 2**16
Form = tuple[list[Any], ...]
IsNamed = Callable[[Any], bool]  # takes the name of an entry at the top of a step's values


class Arrays:
    """All arrays of a raw step that the recorder may read.

    Attributes:
        values: The step's own columns, and then those behind its pictures and its named entries.
            They are tensors, except for NumPy's small ones.
        form: Their names, shapes, strides, dtypes and devices, and which of them are one array.
            It is `None` if something among them is no array.
    """

    __slots__ = "_firsts", "form", "own", "values"

    def __init__(self, step: RawStep, is_named: IsNamed, has_time: bool = False) -> None:
        """With `has_time`, the step is a rollout, and the form is that of each of its steps."""
        self.own = step.columns()
        self.form: Form | None = None
        names: list[Any] = [step.restarts, step.hides, step.next_values_differ, *self.own]
        found: list[Any] = []
        try:
            _collect("shown", step.shown, names, found)
            for mapping in step.mappings():
                names.append(None)
                for name in filter(is_named, mapping):
                    _collect(name, mapping[name], names, found)
            self.values: list[Column] = []
            layouts: list[tuple[Any, ...]] = []
            for x in (*self.own.values(), *found):
                if type(x) is np.ndarray and _is_small(x, has_time):
                    layout: tuple[Any, ...] = x.shape[has_time:], x.dtype
                else:
                    x = x if type(x) is Tensor and not x.requires_grad else as_tensor(x)
                    shape, strides = x.shape, x.stride()
                    if has_time:
                        shape, strides = shape[1:], strides[1:]
                    layout = shape, strides, x.dtype, x.device
                self.values.append(x)
                layouts.append(layout)
        except (TypeError, ValueError):
            return
        ids = list(map(id, found))
        self._firsts = list(map(ids.index, ids))
        self.form = names, self._firsts, layouts

    def own_view(self, name: Hashable) -> View:
        index = list(self.own).index(name)
        whole = as_tensor(self.values[index])
        return _view(index, whole, whole, 0)

    def find(self, column: Column) -> View | None:
        """The one array behind the pictures or entries that `column` is a view of."""
        part, found = as_tensor(column), []
        for index in (len(self.own) + first for first in set(self._firsts)):
            whole = as_tensor(self.values[index])
            if {type(part), type(whole)} != {Tensor}:  # only those have an address
                return None
            if (part.dtype, part.device) == (whole.dtype, whole.device) and part.numel():
                offset = (part.data_ptr() - whole.data_ptr()) // whole.itemsize
                if 0 <= offset <= _extent(whole) - _extent(part):
                    found.append(_view(index, whole, part, offset))
        return found[0] if len(found) == 1 else None


def _is_small(array: np.ndarray, has_time: bool) -> bool:
    """NumPy copies such an array in less time than it takes to make a tensor of it."""
    size = array.nbytes // len(array) if has_time else array.nbytes
    return size <= _SMALL_BYTES and array.flags.carray and array.dtype.kind in "biuf"


def _collect(name: Any, value: Any, names: list[Any], found: list[Any]) -> None:
    if isinstance(value, _ARRAYS) or hasattr(type(value), "__dlpack__"):
        names.append(name)
        found.append(value)
    elif isinstance(value, _NESTED):
        names.append((name, "begins"))
        for key, item in enumerate(value) if isinstance(value, tuple) else value.items():
            _collect(key, item, names, found)
        names.append((name, "ends"))
    elif value is not None:
        raise TypeError


def _extent(tensor: Tensor) -> int:
    """The elements from its first to its last in memory."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)


class View(NamedTuple):
    """A column, as a view of one of a step's `Arrays`."""

    array: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    whole: tuple[int, ...] | None  # the array's shape, if the column is all of it in its order


def _view(index: int, whole: Tensor, part: Tensor, offset: int) -> View:
    is_same = (part.shape, part.stride()) == (whole.shape, whole.stride())
    is_reshaped = part.numel() == whole.numel() and part.is_contiguous() and whole.is_contiguous()
    return View(
        index, part.shape, part.stride(), offset, whole.shape if is_same or is_reshaped else None
    )


class Copy:
    """From one of a step's `Arrays` into a slot of `target`, which is `[slots, ...]`."""

    __slots__ = "array", "on_host", "slots", "target", "view"

    def __init__(self, view: View, target: Tensor) -> None:
        self.array = view.array
        self.view: View | None = view
        with torch.inference_mode(False):
            if view.whole is not None and (view.whole == view.shape or target.is_contiguous()):
                # Slots in the array's own shape save an op on every step.
                self.view, target = None, target.view(len(target), *view.whole)
            self.target, self.slots = target, target.unbind()
        is_direct = self.view is None and target.is_cpu and type(target) is Tensor
        self.on_host = as_column(target) if is_direct and target.dtype != torch.bfloat16 else None

    def add_steps(self, rollout: list[Column], steps: range, slot: int, copies: Copies) -> None:
        """They may go round the end of the slots once."""
        source, view = as_tensor(rollout[self.array])[steps.start : steps.stop], self.view
        if view is not None:
            shape, strides = (len(steps), *view.shape), (source.stride(0), *view.strides)
            source = source.as_strided(shape, strides, source.storage_offset() + view.offset)
        slot %= len(self.slots)
        fitting = min(len(steps), len(self.slots) - slot)
        copies.targets.append(self.target[slot : slot + fitting])
        copies.sources.append(source[:fitting])
        if fitting < len(steps):
            copies.targets.append(self.target[: len(steps) - fitting])
            copies.sources.append(source[fitting:])


def add_step(plan: list[Copy], values: list[Column], slot: int, copies: Copies) -> None:
    for copy in plan:
        source, view = values[copy.array], copy.view
        if type(source) is np.ndarray:
            if copy.on_host is not None:
                copy.on_host[slot % len(copy.slots)] = source
                continue
            source = torch.from_numpy(source)
        if view is not None:
            start = source.storage_offset() + view.offset
            source = source.as_strided(view.shape, view.strides, start)
        copies.targets.append(copy.slots[slot % len(copy.slots)])
        copies.sources.append(source)


class Plan:
    """It holds for as long as the steps have its `form`, and nothing else writes the ring.

    Attributes:
        asked: The flags that are no views, and must be asked for on each step.
        has_pictures: Whether the pictures are among the copies `to_ring`.
    """

    def __init__(self, form: Form, rows: list[Row], buffers: Buffers) -> None:
        self.form, self.buffers, self._rows = form, buffers, rows
        self.to_block: list[Copy] = []
        self.to_ring: list[Copy] = []
        self.asked: list[Hashable] = []
        self.has_pictures = False

    def rows_after(self, newest: Row, number: int) -> list[Row]:
        """Those of the step with this number, like the ones that it was made from."""
        rows, serial = [], newest.serial + 1
        for place, like in enumerate(self._rows):
            row = Row(
                like.kind,
                newest.index + 1 + place,
                serial,
                number + place,
                entries=like.entries,
                captions=like.captions,
                hides=like.hides,
                is_watched=like.is_watched,
                has_slot_pictures=self.has_pictures,
                names=like.names,
            )
            rows.append(row)
        return rows
