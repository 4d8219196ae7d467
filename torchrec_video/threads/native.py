"""Settings of OpenMP and CUDA that hold for the calling thread alone, and that torch hides."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

import torch

_CAPTURE_MODE_RELAXED = 2
# torch has loaded its OpenMP runtime globally.
_process = ctypes.PyDLL(None) if os.name == "posix" else None
_set_openmp_threads = getattr(_process, "omp_set_num_threads", lambda count: None)
_OPENMP_PAUSE_SOFT = 1
# Only GNU's runtime has helpers for each thread, and frees just the caller's.
_is_gnus_openmp = hasattr(_process, "GOMP_parallel") and not hasattr(_process, "__kmpc_fork_call")


def free_openmp_helpers() -> None:
    """End the threads that OpenMP has started for this one. Its next large op starts them again.

    While a process has more of them than cores, none spins between ops. That can make the job's
    own small ops on a CPU take eight times as long.
    """
    if _is_gnus_openmp and (pause := getattr(_process, "omp_pause_resource_all", None)):
        pause(_OPENMP_PAUSE_SOFT)


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """For small ops beside a busy encoder, where each would wait for a core for every helper.

    Limiting a whole background thread is slower: once it has helpers of its own, OpenMP sees too
    few cores and stops the env's helpers from spinning, which leaves that time to the encoder.
    """
    before = torch.get_num_threads()
    try:
        _set_openmp_threads(1)
        yield
    finally:
        _set_openmp_threads(before)


def allow_beside_graph_capture() -> None:
    """By default, waiting for the device here would invalidate another thread's CUDA graph."""
    if (driver := _cuda_driver()) is not None:
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))


@functools.cache
def _cuda_driver() -> Any:
    name = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    return ctypes.CDLL(name) if torch.version.cuda else None
