"""The arrays that a loop gave for a step, and which of them a column is a view of."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor, can_share
from torchrec_video.steps.named_columns import NamedColumns
from torchrec_video.steps.step import StepArrays
from torchrec_video.threads.host_copy import TORCH_DTYPES, Column

_ARRAYS = Tensor, np.ndarray
_NESTED = dict, tuple, Mapping
_SMALL_BYTES = 2**16
IsNamed = Callable[[Hashable], bool]  # takes the name of an entry at the top of a step's results
Found = dict[int, tuple[int, object]]  # by each array's id: its number, and the array
# All about a step's arrays but their values: the names that they came under, and their layouts.
Form = tuple[list[object], list[tuple[object, ...]]]


class Arrays:
    """All arrays of a step that the recorder may read, each of them once.

    Attributes:
        values: They are tensors, except for NumPy's small ones.
        form: It is `None` if something else came among them, such as a list.
    """

    __slots__ = "_found", "form", "values"

    def __init__(self, given: StepArrays, is_named: IsNamed, has_time: bool = False) -> None:
        """Collect them. With `has_time` they are a rollout's, and the form is that of one step."""
        self.values: list[Column] = []
        self.form: Form | None = None
        self._found: Found = {}
        items: list[tuple[object, object]] = [("shown", given.pictures), *enumerate(given.columns)]
        for index, mapping in enumerate(given.mappings):
            for name in mapping:
                if is_named(name):
                    items.append(((index, name), mapping[name]))
        places: list[object] = []
        layouts: list[tuple[object, ...]] = []
        first_dim = 1 if has_time else 0
        try:
            _collect(items, places, self._found)
            for _, array in self._found.values():
                if type(array) is np.ndarray and _is_small(array, has_time):
                    layouts.append((array.shape[first_dim:], array.dtype))
                    self.values.append(array)
                    continue
                if type(array) is Tensor and not array.requires_grad:  # which saves a call
                    tensor = array
                else:
                    tensor = as_tensor(array)
                shape, strides = tensor.shape, tensor.stride()
                if has_time:
                    if not shape:
                        return
                    shape, strides = shape[1:], strides[1:]
                layouts.append((shape, strides, tensor.dtype, tensor.device))
                self.values.append(tensor)
        except (TypeError, ValueError):
            return
        self.form = places, layouts

    def find(self, column: Column) -> View | None:
        """Return `column` as a view of one of the arrays, if just one has it."""
        part, views = as_tensor(column), []
        candidates = range(len(self.values))
        if id(column) in self._found:  # which may share its memory with another
            number, _ = self._found[id(column)]
            candidates = range(number, number + 1)
        for index in candidates:
            whole = as_tensor(self.values[index])
            if {type(part), type(whole)} != {Tensor}:  # only those have an address
                return None
            if (part.dtype, part.device) == (whole.dtype, whole.device) and part.numel():
                offset = (part.data_ptr() - whole.data_ptr()) // whole.itemsize
                if 0 <= offset <= _extent(whole) - _extent(part):
                    views.append(_view(index, whole, part, offset))
        return views[0] if len(views) == 1 else None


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
    view = View(index, part.shape, part.stride(), offset, whole=None)
    if is_same or is_reshaped:
        return view._replace(whole=whole.shape)
    return view


def _collect(items: Iterable[tuple[object, object]], names: list[object], found: Found) -> None:
    """Add the arrays among some named values to `found`, and where they came to `names`."""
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
    """Say whether NumPy copies it in less time than it takes to make a tensor of it."""
    size = array.nbytes // len(array) if has_time else array.nbytes
    return size <= _SMALL_BYTES and can_share(array) and array.dtype in TORCH_DTYPES


def _extent(tensor: Tensor) -> int:
    """Count the elements from its first to its last in memory."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps)
