"""Settings of OpenMP and CUDA that hold for the calling thread alone, and that torch hides."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import torch

_CAPTURE_MODE_RELAXED = 2


def use_one_torch_thread() -> None:
    """Beside a busy encoder, each small op would wait for a core for every helper thread."""
    torch.get_num_threads()  # torch sets a thread's limit at its first use, and would undo ours
    if os.name == "posix" and (limit := getattr(ctypes.PyDLL(None), "omp_set_num_threads", None)):
        limit(1)


def allow_beside_graph_capture() -> None:
    """By default, waiting for the device here would invalidate another thread's CUDA graph."""
    if (driver := _cuda_driver()) is not None:
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))


@functools.cache
def _cuda_driver() -> Any:
    name = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    return ctypes.CDLL(name) if torch.version.cuda else None
