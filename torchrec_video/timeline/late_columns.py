"""Columns on a device that only a clip will look at, such as those of `info` and `Text`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.threads.host_copy import Column


class LateColumns:
    """They go to the host with the next row's own columns."""

    def __init__(self) -> None:
        self._unsent = Sent()

    def add(self, tensor: Tensor) -> LateColumn:
        name = f"late {len(self._unsent.tensors)}"
        self._unsent.tensors[name] = tensor
        return LateColumn(self._unsent, name)

    def take(self, columns: dict[Hashable, Column]) -> Sent | None:
        """Add any that wait to `columns`. The caller then says how to `get` them."""
        if not (sent := self._unsent).tensors:
            return None
        columns.update(sent.tensors)
        self._unsent, sent.tensors = Sent(), {}
        return sent


class Sent:
    """The late columns of one row."""

    get: Callable[[str], np.ndarray]

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}


class LateColumn:
    """Indexing it gives NumPy's values, and waits unless its row has been read."""

    def __init__(self, sent: Sent, name: str) -> None:
        self._sent, self._name = sent, name

    def __getitem__(self, index: int | slice) -> Any:
        return self._sent.get(self._name)[index]
