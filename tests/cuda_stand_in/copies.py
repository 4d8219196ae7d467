"""The kernels that copy: within a device, and between it and the host."""

import torch

from tests.cuda_stand_in.log import entry, log
from tests.cuda_stand_in.memory import CPU, as_cpu, as_cuda, is_pinned, note_use, pin, spoil
from tests.cuda_stand_in.streams import (
    Transfer,
    current_stream,
    index_of,
    lock,
    transfers,
    wait_for,
)

_is_dense = torch.ops.aten.is_non_overlapping_and_dense


def copy_(target, source, non_blocking=False):
    log.launches.append(entry("copy"))
    return _copy(target, source, non_blocking)


def foreach_copy_(targets, sources, non_blocking=False):
    is_fused = _can_fuse(targets, sources)
    if is_fused:
        log.launches.append(entry("copy"))
    for target, source in zip(targets, sources, strict=True):
        if is_fused:
            _copy(target, source, non_blocking)
        else:
            target.copy_(source, non_blocking)


def to_copy(tensor, *, dtype=None, device=None, non_blocking=False, memory_format=None, **_):
    device = device or tensor.device
    memory_format = memory_format or torch.preserve_format
    result = torch.empty_like(as_cpu(tensor), dtype=dtype, memory_format=memory_format)
    if device.type == "cuda":
        result = as_cuda(result, index_of(device))
    elif non_blocking:
        pin(result)
    return copy_(result, tensor, non_blocking)


def _can_fuse(targets, sources):
    """CUDA's rule: one device, one dtype on each side, and each pair dense in the same order."""
    if len({x.device for x in (*targets, *sources)}) > 1:
        return False
    if len({x.dtype for x in targets}) > 1 or len({x.dtype for x in sources}) > 1:
        return False
    for target, source in zip(targets, sources, strict=True):
        if target.shape != source.shape or not (_is_dense(target) and _is_dense(source)):
            return False
        sides = zip(target.shape, target.stride(), source.stride(), strict=True)
        if any(size > 1 and first != second for size, first, second in sides):
            return False
    return True


def _copy(target, source, non_blocking):
    if not isinstance(source, torch.Tensor):
        source = torch.tensor(source, device=CPU)
    with lock:
        stream = current_stream(source.device if source.is_cuda else target.device)
        launch = stream.launch()
        for tensor in (source, target):
            if tensor.is_cuda:
                note_use(tensor, stream, writes=tensor is target)
        written, values = as_cpu(target).detach(), as_cpu(source).detach()
        if target.is_cpu and non_blocking and _needs_no_staging(target, source):
            transfers.append(Transfer(stream, launch, written, values.clone()))
            spoil(written)
            return target
        if target.is_cpu:
            wait_for(stream, "a copy to the host")
        elif source.is_cpu and source.ndim and not non_blocking:
            wait_for(stream, "a copy to the device")
        written.copy_(values)
    return target


def _needs_no_staging(target, source):
    is_in_order = target.is_contiguous() or target.stride() == source.stride()
    return is_pinned(target) and target.dtype == source.dtype and is_in_order
