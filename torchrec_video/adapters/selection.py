"""The chosen sub-envs of a batch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchrec_video.compose.shapes import to_device


class Selection:
    """Takes the chosen rows of any tensor of the batch, as `[rows, ...]`, before other work."""

    def __init__(self, batch_size: Sequence[int], envs: int | Sequence[int] | None = None) -> None:
        self.batch_size = tuple(batch_size)
        total = math.prod(batch_size)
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
        self._indices: dict[torch.device, Tensor] = {}
        self._positions: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_whole_batch(self) -> bool:
        return self._positions is None

    def __call__(self, tensor: Tensor) -> Tensor:
        if self._positions is not None:
            return tensor.index_select(0, self._positions.to(tensor.device))
        dims = len(self.batch_size)
        if dims != 1:
            tensor = tensor.flatten(0, dims - 1) if dims else tensor.unsqueeze(0)
        if self._is_prefix:
            return tensor if tensor.shape[0] == len(self) else tensor.narrow(0, 0, len(self))
        if tensor.device not in self._indices:
            self._indices[tensor.device] = to_device(self.rows, tensor.device)
        return tensor.index_select(0, self._indices[tensor.device])

    def of_column(self, column: Any) -> Any:
        """The chosen rows of a `[count]` tensor or array, which has one even with no batch."""
        if self._is_prefix:
            return column if len(column) == len(self.rows) else column[: len(self.rows)]
        return self(column) if isinstance(column, Tensor) else column[self.rows]

    def flags(self, flags: Tensor) -> Tensor:
        """One bool for each row: whether any of its flags, such as its agents', is set."""
        flags = self(flags).reshape(len(self), -1).bool()
        return flags.squeeze(1) if flags.shape[1] == 1 else flags.any(1)

    def sums(self, values: Tensor) -> Tensor:
        """One number for each row: the sum of its values, such as its agents'."""
        values = self(values.detach() if values.requires_grad else values).reshape(len(self), -1)
        return values.squeeze(1) if values.shape[1] == 1 else values.sum(1)

    def one_flag_each(self, flags: Tensor, batch_size: Sequence[int]) -> Tensor:
        """Like `flags`, but it refuses anything other than one bool for each env."""
        if flags.dtype != torch.bool or flags.numel() != math.prod(batch_size):
            raise ValueError(
                f"it must give one bool for each env of the batch {list(batch_size)}, and gave "
                f"{flags.dtype} of shape {list(flags.shape)}. For a condition of the whole run, "
                "such as a NaN loss, expand it to the batch or call recorder.start()"
            )
        return self(flags.reshape(tuple(batch_size)))

    def positions(self) -> Sequence[int]:
        return self.rows if self._positions is None else self._positions.tolist()

    def among(self, present: Tensor) -> Selection:
        """The same rows in a batch of only the `present` ones. An absent row gets another's."""
        narrowed = copy.copy(self)
        positions = (present.flatten().cumsum(0) - 1).clamp_(min=0)
        narrowed._positions = self(positions.view(self.batch_size))
        return narrowed
