"""The chosen sub-envs of a batch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor, to_device
from torchrec_video.threads.host_copy import BOOLS, Column, as_bools, as_column


class Selection:
    """Takes the chosen rows of any tensor of the batch, as `[rows, ...]`, before other work."""

    def __init__(self, batch_size: Sequence[int], envs: int | Sequence[int] | None = None) -> None:
        self.batch_size = tuple(batch_size)
        self._total = total = math.prod(batch_size)
        self.rows: Sequence[int]
        if isinstance(envs, range) and envs == range(len(envs)) and len(envs) <= total:
            envs = len(envs)
        if envs is None or isinstance(envs, int):
            self.rows = range(min(total, envs or total))
        else:
            if outside := [index for index in envs if not -total <= index < total]:
                raise ValueError(
                    f"envs has the index {outside[0]}, but a batch of {list(batch_size)} has only "
                    f"{total} sub-envs. Choose from 0 to {total - 1}."
                )
            self.rows = [index % total for index in envs]
            if len(set(self.rows)) < len(self.rows):
                raise ValueError(f"envs={list(envs)} names a sub-env twice. List each once.")
        self._is_prefix = isinstance(self.rows, range) or self.rows == [*range(len(self.rows))]
        self.is_everyone = self._is_prefix and len(self.rows) == total
        self._indices: dict[torch.device, Tensor] = {}
        self._positions: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole_batch(self) -> bool:
        return self._positions is None

    def __call__(self, values: Column) -> Column:
        """A tensor or an array."""
        if self._positions is not None:
            return self._take(
                values,
                self._positions.tolist() if isinstance(values, np.ndarray) else self._positions,
            )
        if (dims := len(self.batch_size)) != 1:
            values = values.reshape((math.prod(self.batch_size), *values.shape[dims:]))
        return values if self.is_everyone else self.of_column(values)

    def of_column(self, column: Column) -> Column:
        """The chosen rows of `[count, ...]`, which has that dimension even with no batch."""
        if self._is_prefix:
            return column if column.shape[0] == len(self.rows) else column[: len(self.rows)]
        if isinstance(column, Tensor) and column.device not in self._indices:
            self._indices[column.device] = to_device(self.rows, column.device)
        return self._take(
            column, self._indices[column.device] if isinstance(column, Tensor) else self.rows
        )

    def flags(self, flags: Tensor) -> Column:
        """One bool for each row: whether any of its flags, such as its agents', is set."""
        if self.has_one_each(flags):
            return as_bools(self.of_column(as_column(flags).reshape(-1)))
        return self(as_column(flags)).reshape(len(self.rows), -1).any(1)

    def has_one_each(self, values: Tensor) -> bool:
        return self._positions is None and values.numel() == self._total

    def sums(self, values: Tensor) -> Column:
        """One number for each row: the sum of its values, such as its agents'."""
        if self.has_one_each(values):
            return self.of_column(as_column(values).reshape(-1))
        return as_column(self(values).reshape(len(self.rows), -1).sum(1))

    def one_flag_each(self, value: Any, batch_size: Sequence[int]) -> Column:
        """The rows' flags in their own dtype. It refuses anything but one number for each env."""
        if type(value) is np.ndarray and value.dtype in BOOLS:
            flags = value
        else:
            flags = as_column(value if type(value) is Tensor else as_tensor(value))
        if flags.shape != batch_size:
            if math.prod(flags.shape) != math.prod(batch_size):
                raise ValueError(
                    f"it must give one bool for each env of the batch {list(batch_size)}, and gave "
                    f"the shape {list(flags.shape)}. For a condition of the whole run, such as a "
                    "NaN loss, expand it to the batch or call recorder.start()"
                )
            flags = flags.reshape(tuple(batch_size))
        return self(flags)

    @staticmethod
    def _take(values: Column, rows: Any) -> Column:
        return (
            values.index_select(0, rows.to(values.device))
            if isinstance(values, Tensor)
            else values[rows]
        )

    def positions(self) -> Sequence[int]:
        return self.rows if self._positions is None else self._positions.tolist()

    def among(self, present: Tensor) -> Selection:
        """The same rows in a batch of only the `present` ones. An absent row gets another's."""
        narrowed = copy.copy(self)
        positions = (present.flatten().cumsum(0) - 1).clamp_(min=0)
        narrowed._positions = self(positions.view(self.batch_size))
        return narrowed
