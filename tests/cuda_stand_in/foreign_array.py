"""Another library's array on the stand-in. As in XLA, its memory is free once it is dropped."""

import torch
from torch.utils.dlpack import to_dlpack

from tests.cuda_stand_in.memory import DLPACK_CUDA, as_cpu, as_cuda


class ForeignArray:
    def __init__(self, values, index=0):
        self._tensor = as_cuda(torch.tensor(values), index, is_torchs=False)
        self.shape, self.ndim = tuple(self._tensor.shape), self._tensor.ndim

    def __dlpack__(self, **options):
        return to_dlpack(self._tensor)

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._tensor.device.index

    def __array__(self, dtype=None, copy=None):
        return as_cpu(self._tensor).numpy().copy()

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, index):
        return ForeignArray(self.__array__()[index], self._tensor.device.index)
