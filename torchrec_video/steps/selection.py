"""The chosen sub-envs of a batch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.shapes import as_tensor, to_device
from torchrec_video.threads.host_copy import BOOLS, Column, as_bools, as_column


class Selection:
    """The chosen envs of a batch. It takes their rows of any array, before other work is done.

    Args:
        batch_size: Of the whole batch.
        envs: How many of the first envs, or their indices in the flattened batch. `None` is all.

    Attributes:
        rows: Each chosen env's index in the flattened batch.
        is_everyone: Whether all envs are chosen, in their own order.
    """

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
        self._positions: Tensor | None = None  # of the rows, if `among` has left envs out

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole_batch(self) -> bool:
        """Whether the arrays that it takes have all envs, which is so unless `among` made it."""
        return self._positions is None

    def __call__(self, values: Column) -> Column:
        """Return `[rows, ...]` of a tensor or an array that begins with the batch's dimensions."""
        if self._positions is not None:
            if isinstance(values, Tensor):
                return values.index_select(0, self._positions.to(values.device))
            return values[self._positions.tolist()]
        if (dims := len(self.batch_size)) != 1:
            values = values.reshape((self._total, *values.shape[dims:]))
        if self.is_everyone:
            return values
        return self.of_column(values)

    def of_column(self, column: Column) -> Column:
        """Return the chosen rows of `[envs, ...]`, which has that dimension even with no batch."""
        if self._is_prefix:
            if column.shape[0] == len(self.rows):
                return column
            return column[: len(self.rows)]
        if not isinstance(column, Tensor):
            return column[self.rows]
        if column.device not in self._indices:
            self._indices[column.device] = to_device(self.rows, column.device)
        return column.index_select(0, self._indices[column.device])

    def flags(self, flags: Tensor) -> Column:
        """Return one bool for each row: whether any of its flags, such as its agents', is set."""
        if self.has_one_each(flags):
            return as_bools(self.of_column(as_column(flags).reshape(-1)))
        return self(as_column(flags)).reshape(len(self.rows), -1).any(1)

    def has_one_each(self, values: Tensor) -> bool:
        """Say whether there is just one value for each env of the whole batch."""
        return self._positions is None and values.numel() == self._total

    def sums(self, values: Tensor) -> Column:
        """Return one number for each row: the sum of its values, such as its agents'."""
        if self.has_one_each(values):
            return self.of_column(as_column(values).reshape(-1))
        return as_column(self(values).reshape(len(self.rows), -1).sum(1))

    def one_flag_each(self, value: object, batch_size: Sequence[int]) -> Column:
        """Return the rows' flags in their own dtype. All but one number for each env is refused."""
        if type(value) is np.ndarray and value.dtype in BOOLS:
            flags = value
        elif type(value) is Tensor:
            flags = as_column(value)
        else:
            flags = as_column(as_tensor(value))
        if flags.shape != batch_size:
            if math.prod(flags.shape) != math.prod(batch_size):
                raise ValueError(
                    f"it must give one bool for each env of the batch {list(batch_size)}, and gave "
                    f"the shape {list(flags.shape)}. For a condition of the whole run, such as a "
                    "NaN loss, expand it to the batch or call recorder.start()"
                )
            flags = flags.reshape(tuple(batch_size))
        return self(flags)

    def positions(self) -> Sequence[int]:
        """Return where each row is in the arrays that this selection takes."""
        if self._positions is None:
            return self.rows
        return self._positions.tolist()

    def among(self, present: Tensor) -> Selection:
        """Return the same rows in a batch of only the `present` envs. Absent ones get another's."""
        narrowed = copy.copy(self)
        positions = (present.flatten().cumsum(0) - 1).clamp_(min=0)
        narrowed._positions = self(positions.view(self.batch_size))
        return narrowed
