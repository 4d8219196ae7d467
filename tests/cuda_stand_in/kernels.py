"""Running an op on CUDA tensors with the CPU's kernel."""

from typing import NamedTuple

import torch
from torch import Tensor

from tests.cuda_stand_in.log import entry, log
from tests.cuda_stand_in.memory import CPU, as_cpu, as_cuda, note_use, spoil
from tests.cuda_stand_in.streams import current_stream, index_of, lock, wait_for

# The host needs a value, or the size of the result depends on the values.
_WAITING = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount"),
    *("_unique2", "unique_consecutive", "unique_dim"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Alias(NamedTuple):
    """An argument on the device, and the same memory on the host."""

    on_device: Tensor
    on_host: Tensor
    is_written: bool


class Kernel:
    def __init__(self, op):
        self._op, self._name = op, op._schema.name.removeprefix("aten::")
        self._arguments = op._schema.arguments
        self._written = {x.name for x in self._arguments if x.alias_info and x.alias_info.is_write}
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(self._name)

    def __call__(self, *args, **options):
        names = [argument.name for argument in self._arguments]
        call = _Call(self._name, self._written)
        args = [call.on_host(name, value) for name, value in zip(names, args, strict=False)]
        options = {name: call.on_host(name, value) for name, value in options.items()}
        stream = current_stream(call.device())
        only_allocates = self._name.startswith("empty")
        with lock:
            stream.launch()
            if not only_allocates:
                log.launches.append(entry(self._name))
            for alias in call.aliases:
                note_use(alias.on_device, stream, alias.is_written)
            if self._must_wait(call, args):
                wait_for(stream, self._name)
            result = self._op(*self._with_numbers_as_tensors(args), **options)
            if only_allocates:
                spoil(result)
                return as_cuda(result, stream.device.index)
            return call.on_device(result, stream)

    def _must_wait(self, call, args):
        if self._name not in _INDEXING:
            return self._name in _WAITING
        indices = [index for index in args[1] if index is not None]
        has_mask = any(index.dtype == torch.bool for index in indices)
        fills_with_a_number = self._name != "index" and not args[2].ndim
        return call.has_host_index or (has_mask and not fills_with_a_number)

    def _with_numbers_as_tensors(self, args):
        """The dispatcher unwraps them for a kernel in Python, and few ops take them back."""
        for argument, value in zip(self._arguments, args, strict=False):
            is_unwrapped = str(argument.type) == "Tensor" and not isinstance(value, Tensor)
            if is_unwrapped and value is not None and not self._takes_numbers:
                value = torch.tensor(value, device=CPU)
            yield value


class _Call:
    """Takes one call's arguments to the host, and its results back."""

    def __init__(self, name, written):
        self.aliases, self.has_host_index = [], False
        self._name, self._written, self._devices = name, written, set()

    def on_host(self, name, value):
        if isinstance(value, list | tuple):
            return [self.on_host(name, item) for item in value]
        if isinstance(value, torch.device) and value.type == "cuda":
            self._devices.add(index_of(value))
            return CPU
        if not isinstance(value, Tensor):
            return value
        if value.is_cuda:
            self._devices.add(value.device.index)
            self.aliases.append(Alias(value, as_cpu(value), name in self._written))
            return self.aliases[-1].on_host
        if value.ndim and self._name in _INDEXING and name == "indices":
            self.has_host_index = True
        elif value.ndim:
            self._devices.add("cpu")
        return value

    def device(self):
        if len(self._devices) > 1:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {self._name} got "
                f"{self._devices}"
            )
        return next(iter(self._devices), None)

    def on_device(self, result, stream):
        if isinstance(result, list | tuple):
            return type(result)(self.on_device(item, stream) for item in result)
        if not isinstance(result, Tensor):
            return result
        for alias in self.aliases:
            if alias.on_host is result:
                if result.shape != alias.on_device.shape:  # an `out` that was resized
                    alias.on_device.set_(as_cuda(result, stream.device.index))
                return alias.on_device
        result = as_cuda(result, stream.device.index)
        note_use(result, stream, writes=True)
        return result


def resize_(tensor, size, *, memory_format=None):
    if tuple(size) != tensor.shape:
        tensor.set_(torch.empty(size, dtype=tensor.dtype, device=tensor.device))
    return tensor
