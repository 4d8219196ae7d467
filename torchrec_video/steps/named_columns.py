"""Entries that are the columns of one matrix, so that a step copies them all at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torch import Tensor


class NamedColumns(Mapping[str, Tensor]):
    """A mapping from names to the columns of one matrix.

    Attributes:
        matrix: `[envs, columns]`.
        places: The index of each name's column.
    """

    def __init__(self, matrix: Tensor, places: Mapping[str, int]) -> None:
        self.matrix = matrix
        self.places = places

    def __getitem__(self, name: str) -> Tensor:
        return self.matrix[:, self.places[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)
