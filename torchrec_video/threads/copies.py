"""Running many small copies in few launches."""

from __future__ import annotations

import collections
import operator
from collections.abc import Hashable

import torch
from torch import Tensor

_is_cuda = operator.attrgetter("is_cuda")


class Copies:
    """Gathers copies between tensors, and runs them together."""

    __slots__ = "sources", "targets"

    def __init__(self) -> None:
        self.targets: list[Tensor] = []
        self.sources: list[Tensor] = []

    def add(self, target: Tensor, source: Tensor) -> None:
        self.targets.append(target)
        self.sources.append(source)

    def run(self) -> None:
        """Run them as one op on the host, and on a GPU as one launch for each dtype."""
        if any(map(_is_cuda, self.targets)):
            for group in self._groups_that_fuse():
                torch._foreach_copy_(group.targets, group.sources)
        elif self.targets:
            torch._foreach_copy_(self.targets, self.sources)

    def _groups_that_fuse(self) -> list[Copies]:
        """If one pair differs from the others, CUDA launches every copy of the op by itself."""
        groups: dict[Hashable, Copies] = collections.defaultdict(Copies)
        for target, source in zip(self.targets, self.sources, strict=True):
            kind = target.device, target.dtype, source.dtype, _lie_alike(target, source)
            groups[kind].add(target, source)
        return list(groups.values())


def _lie_alike(target: Tensor, source: Tensor) -> bool:
    """Say whether both have their elements in the same order in memory."""
    if target.shape != source.shape:
        return False
    if target.is_contiguous() and source.is_contiguous():
        return True
    sides = zip(target.shape, target.stride(), source.stride(), strict=True)
    return all(first == second for size, first, second in sides if size > 1)
