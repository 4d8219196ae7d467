"""Using the arrays of other libraries, such as JAX, CuPy and Warp, as tensors."""

from __future__ import annotations

import collections
import contextlib
import weakref
from typing import NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from torchrec_video.threads.streams import Arrival

T = TypeVar("T")
_DLPACK_CPU = 1


class ForeignArray(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


class _Loan(NamedTuple):
    array: ForeignArray
    stream: torch.cuda.Stream


class _Held(NamedTuple):
    """Arrays that no tensor shows any more, and the work on a stream that may still read them."""

    arrays: list[ForeignArray]
    arrival: Arrival


_ended_loans: collections.deque[_Loan] = collections.deque()
_held: collections.deque[_Held] = collections.deque()


def borrow(array: ForeignArray) -> Tensor | None:
    """Return a tensor of the array's memory, or `None` if only NumPy can get at its values.

    The array's library does not wait for torch's work before it reuses freed memory. So an array
    on a GPU is kept alive until the work that was queued while the tensor lived is over.
    """
    try:
        if array.__dlpack_device__()[0] != _DLPACK_CPU and not torch.cuda.is_available():
            return None
        tensor = torch.from_dlpack(array)
    except BufferError:  # it is sharded over several devices
        return None
    if tensor.is_cuda:
        loan = _Loan(array, torch.cuda.current_stream(tensor.device))
        weakref.finalize(tensor.untyped_storage(), _ended_loans.append, loan).atexit = False
    return tensor


def release_borrowed(wait: bool = False) -> None:
    """Let go of the borrowed arrays that the GPU is done with, or with `wait` of all."""
    if not (_ended_loans or _held):
        return
    held, arrays = _take_all(_held), collections.defaultdict(list)
    for loan in _take_all(_ended_loans):
        arrays[loan.stream].append(loan.array)
    held += [_Held(own, Arrival(stream)) for stream, own in arrays.items()]
    for each in held:
        if wait:
            each.arrival.wait()
        elif not each.arrival.has_passed():
            _held.append(each)


def _take_all(queue: collections.deque[T]) -> list[T]:
    """Other threads and the garbage collector may use the queue meanwhile."""
    items = []
    with contextlib.suppress(IndexError):
        while True:
            items.append(queue.popleft())
    return items
