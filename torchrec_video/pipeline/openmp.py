"""Running torch ops on one thread, without touching the user's `torch.set_num_threads`."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator

import torch

# torch has loaded its OpenMP runtime globally, and this limit is for the calling thread alone.
_set_limit = (
    getattr(ctypes.PyDLL(None), "omp_set_num_threads", None) if os.name == "posix" else None
)


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """For small ops beside a busy encoder, where each would wait for a core for every helper."""
    if _set_limit is None:
        yield
        return
    before = torch.get_num_threads()
    try:
        _set_limit(1)
        yield
    finally:
        _set_limit(before)
