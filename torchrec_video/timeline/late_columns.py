"""Columns on a device that only a clip will look at, such as those of `info` and `Text`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.threads.host_copy import Column


class LateColumns:
    """Collects such columns, which then go to the host with the next row's own."""

    def __init__(self) -> None:
        self._unsent = Sent()

    def add(self, tensor: Tensor) -> LateColumn:
        """Have the tensor sent with the next row, and return what stands in for it."""
        name = f"late {len(self._unsent.tensors)}"
        self._unsent.tensors[name] = tensor
        return LateColumn(self._unsent, name)

    def take(self, columns: dict[Hashable, Column]) -> Sent | None:
        """Add the tensors that wait to `columns`, and return their `Sent` if there were any.

        The caller then sets its `get`.
        """
        sent = self._unsent
        if not sent.tensors:
            return None
        columns.update(sent.tensors)
        self._unsent = Sent()
        sent.tensors = {}
        return sent


class Sent:
    """The late columns of one row."""

    get: Callable[[str], np.ndarray]  # returns a column from the row's copy

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}


class LateColumn:
    """Stands in for one column. Indexing gives NumPy's values, and waits unless its row is read."""

    def __init__(self, sent: Sent, name: str) -> None:
        self._sent = sent
        self._name = name

    def __getitem__(self, index: int | slice) -> Any:
        return self._sent.get(self._name)[index]
