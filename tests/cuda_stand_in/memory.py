"""Showing the host's memory as a device's, and noticing work on it that is not in order."""

import ctypes
import weakref
from typing import NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from tests.cuda_stand_in.log import line_of_package, log
from tests.cuda_stand_in.streams import behaviour, current_stream, host_clock, lock

CPU = torch.device("cpu")
DLPACK_CUDA = 2
_DEVICE_OFFSET = 8  # in a DLTensor, the type and the index of its device follow the data's address
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_allocations = {}  # by their address
_pinned_addresses = set()


class Use(NamedTuple):
    launch: int
    line: str | None


class Allocation:
    """A piece of device memory, with each stream's last read of it and last write to it."""

    def __init__(self, owner):
        """torch lends freed memory again only on the `owner` stream. Other libraries have none."""
        self._owner = owner
        self._uses = {}

    def use(self, stream, writes):
        line = line_of_package()
        for (other, wrote), use in self._uses.items():
            if (wrote or writes) and not stream.clock.has_seen(other, use.launch):
                log.races.append(f"{line} does not wait for {use.line} on another stream")
        self._uses[stream, writes] = Use(stream.clock[stream], line)

    def free(self):
        for (stream, _), use in self._uses.items():
            is_ordered = self._owner and self._owner.clock.has_seen(stream, use.launch)
            if not (is_ordered or host_clock.has_seen(stream, use.launch)):
                log.races.append(f"memory is freed while {use.line} may still use it")


def note_use(tensor, stream, writes):
    if allocation := _allocations.get(tensor.untyped_storage().data_ptr()):
        allocation.use(stream, writes)


def as_cuda(tensor, index=0, is_torchs=True):
    """The same memory as a CUDA tensor."""
    if not tensor.numel():
        some = as_cuda(torch.zeros(1, dtype=tensor.dtype, device=CPU), index)
        return some.as_strided(tensor.shape, tensor.stride())
    capsule = to_dlpack(tensor.detach())
    device = _capsule_address(capsule, b"dltensor") + _DEVICE_OFFSET
    (ctypes.c_int32 * 2).from_address(device)[:] = DLPACK_CUDA, index
    result = torch._C._from_dlpack(capsule)
    storage = result.untyped_storage()
    if storage.data_ptr() not in _allocations:
        _allocations[storage.data_ptr()] = Allocation(current_stream(index) if is_torchs else None)
        weakref.finalize(storage, _free, storage.data_ptr()).atexit = False
    return result


def _free(address):
    with lock:
        allocation = _allocations.pop(address)
        if not behaviour.has_failed:  # then nothing runs any more
            allocation.free()


def as_cpu(tensor):
    """The same memory as a CPU tensor."""
    if not tensor.is_cuda:
        return tensor
    if not tensor.numel():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)
    storage = tensor.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), CPU, storage.nbytes())
    alias.keeps_alive = storage
    result = torch.zeros(0, dtype=tensor.dtype, device=CPU)
    return result.set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def pin(tensor):
    storage = tensor.untyped_storage()
    _pinned_addresses.add(storage.data_ptr())
    weakref.finalize(storage, _pinned_addresses.discard, storage.data_ptr()).atexit = False
    return tensor


def is_pinned(tensor):
    return tensor.untyped_storage().data_ptr() in _pinned_addresses


def spoil(tensor):
    """Fill it with what no test expects, as memory that nothing has written yet."""
    tensor.fill_(torch.nan if tensor.is_floating_point() else 77)
