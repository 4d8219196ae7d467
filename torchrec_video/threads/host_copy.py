"""Reading a small tensor from the device without waiting for it."""

from __future__ import annotations

import torch
from torch import Tensor


class HostCopy:
    """Starts the copy at once. On a CPU it has always arrived."""

    def __init__(self, tensor: Tensor) -> None:
        self._arrived: torch.cuda.Event | None = None
        self._tensor = tensor if tensor.is_cpu else tensor.to("cpu", non_blocking=tensor.is_cuda)
        if tensor.is_cuda:
            self._arrived = torch.cuda.Event()
            self._arrived.record(torch.cuda.current_stream(tensor.device))

    def has_arrived(self) -> bool:
        return self._arrived is None or bool(self._arrived.query())

    def get(self) -> Tensor:
        """This waits if the copy has not arrived."""
        if not self.has_arrived() and self._arrived is not None:
            self._arrived.synchronize()
        return self._tensor
