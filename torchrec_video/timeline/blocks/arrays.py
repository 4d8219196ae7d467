"""The arrays that a loop gave for a step, and which of them a column is a view of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor, can_share
from torchrec_video.steps.named_columns import NamedColumns
from torchrec_video.steps.step import StepArrays
from torchrec_video.threads.host_copy import TORCH_DTYPES, Column

_ARRAYS, _NESTED = (Tensor, np.ndarray), (dict, tuple, Mapping)
_SMALL_BYTES = 2**16
Form = tuple[list[Any], ...]
IsNamed = Callable[[Any], bool]  # takes the name of an entry at the top of a step's values


class Arrays:
    """All arrays of a step that the recorder may read, each of them once.

    Attributes:
        values: They are tensors, except for NumPy's small ones.
        form: Where each of them came, and its shape, strides, dtype and device. It is `None` if
            something else came among them, such as a list.
    """

    __slots__ = "_found", "form", "values"

    def __init__(self, given: StepArrays, is_named: IsNamed, has_time: bool = False) -> None:
        """With `has_time`, they are a rollout's, and the form is that of each of its steps."""
        shown, own, mappings = given
        names: list[Any] = []
        found: dict[int, tuple[int, Any]] = {}  # by their id, with their number
        layouts: list[tuple[Any, ...]] = []
        self.values: list[Column] = []
        self.form: Form | None = None
        items: list[tuple[Any, Any]] = [("shown", shown), *enumerate(own)]
        for index, mapping in enumerate(mappings):
            for name in mapping:
                if is_named(name):
                    items.append(((index, name), mapping[name]))
        try:
            _collect(items, names, found)
            for _, x in found.values():
                if type(x) is np.ndarray and _is_small(x, has_time):
                    layouts.append((x.shape[has_time:], x.dtype))
                else:
                    x = x if type(x) is Tensor and not x.requires_grad else as_tensor(x)
                    if has_time and not x.ndim:
                        return
                    if has_time:
                        layouts.append((x.shape[1:], x.stride()[1:], x.dtype, x.device))
                    else:
                        layouts.append((x.shape, x.stride(), x.dtype, x.device))
                self.values.append(x)
        except (TypeError, ValueError):
            return
        self.form, self._found = (names, layouts), found

    def find(self, column: Column) -> View | None:
        """The one array that `column` is a view of."""
        part, found = as_tensor(column), []
        same = self._found.get(id(column))  # which may share its memory with another
        for index in range(len(self.values)) if same is None else same[:1]:
            whole = as_tensor(self.values[index])
            if {type(part), type(whole)} != {Tensor}:  # only those have an address
                return None
            if (part.dtype, part.device) == (whole.dtype, whole.device) and part.numel():
                offset = (part.data_ptr() - whole.data_ptr()) // whole.itemsize
                if 0 <= offset <= _extent(whole) - _extent(part):
                    found.append(_view(index, whole, part, offset))
        return found[0] if len(found) == 1 else None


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


def _collect(items: Iterable[Any], names: list[Any], found: dict[int, tuple[int, Any]]) -> None:
    for name, value in items:
        if isinstance(value, _ARRAYS):
            names += name, found.setdefault(id(value), (len(found), value))[0]
        elif value is None or isinstance(value, bool):
            names += name, str(value)
        elif type(value) is NamedColumns:
            names += name, value.places
            _collect([(name, value.matrix)], names, found)
        elif isinstance(value, _NESTED):
            names += name, "begins"
            _collect(enumerate(value) if isinstance(value, tuple) else value.items(), names, found)
            names += name, "ends"
        elif hasattr(value, "__dlpack__"):
            names += name, found.setdefault(id(value), (len(found), value))[0]
        else:
            raise TypeError


def _is_small(array: np.ndarray, has_time: bool) -> bool:
    """NumPy copies such an array in less time than it takes to make a tensor of it."""
    size = array.nbytes // len(array) if has_time else array.nbytes
    return size <= _SMALL_BYTES and can_share(array) and array.dtype in TORCH_DTYPES


def _extent(tensor: Tensor) -> int:
    """The elements from its first to its last in memory."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)
