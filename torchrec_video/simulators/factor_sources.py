"""Keeping a simulator's factors in buffers that its step does not change."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchrec_video.simulators.isaac_assets import tensor_of
from torchrec_video.steps.factors import FactorGroup
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import as_column


class Source(abc.ABC):
    """Fills one group's column.

    Every column is contiguous float32, so a GPU stores them in the launch that stores the reward.
    """

    def __init__(self, group: FactorGroup, envs: int, device: torch.device) -> None:
        self.group = group
        with torch.inference_mode(False):  # it must be writable outside that mode too
            shape = envs, len(group.factors)
            self._buffer = torch.empty(shape, dtype=torch.float32, device=device)
        self.column = as_column(self._buffer)

    @abc.abstractmethod
    def update(self, copies: Copies) -> None:
        """Bring the column up to date, at once or by adding to `copies`."""


Finder = Callable[[], Source | None]  # it gives `None` where there is nothing to tell


class Copied(Source):
    """Copies a whole tensor on every step. It is fetched anew, as an env may replace it."""

    def __init__(
        self, group: FactorGroup, fetch: Callable[[], Any], envs: int, is_shared: bool = False
    ) -> None:
        """With `is_shared`, the tensor has one value for all envs."""
        first = tensor_of(fetch())
        super().__init__(group, envs, first.device)
        if first.shape[0] != (1 if is_shared else envs):
            raise ValueError(f"it has the shape {list(first.shape)} for {envs} envs")
        self._fetch, self._shape = fetch, first.shape
        with torch.inference_mode(False):
            self._target = self._buffer.view(envs, *first.shape[1:])

    def update(self, copies: Copies) -> None:
        tensor = self._fetch()
        if type(tensor) is not Tensor:
            tensor = tensor_of(tensor)
        if tensor.shape != self._shape:
            raise ValueError(f"its shape has changed to {list(tensor.shape)}")
        copies.add(self._target, tensor.detach() if tensor.requires_grad else tensor)


def is_isaac_labs(env: object) -> bool:
    """Say whether this is an env of Isaac Lab, or a weak proxy of one."""
    return any(kind.__module__.startswith("isaaclab") for kind in env.__class__.__mro__)
