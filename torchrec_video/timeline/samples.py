"""Keeping a bounded, fair sample of a table whose rows come without end."""

from __future__ import annotations

import numpy as np

from torchrec_video.stored.episodes import Table, joined, length_of, rows_of

_MAX_PIECES = 256
_MAX_BYTES_A_ROW = 128  # wider rows make the sample smaller


class Sample:
    """Keeps each row with a chance that depends only on its stratum, and weighs it to match.

    When the sample is full, the stratum with the most rows loses half. So rare ones stay whole.

    Attributes:
        thinnings: How often rows were dropped, after which a file has to be written anew.
    """

    def __init__(self, capacity: int, stratum: str | None = None, whole_rows: int = 0) -> None:
        """Begin an empty sample.

        Args:
            capacity: The most rows, beside the `whole_rows`.
            stratum: The column that numbers each row's stratum from 0, if there are several.
            whole_rows: So many of the first rows are all kept for good.
        """
        self.thinnings = 0
        self._capacity = capacity
        self._stratum = stratum
        self._whole_rows_left = whole_rows
        self._random = np.random.default_rng(0)  # of its own, so the job's numbers stay the same
        self._weights = np.ones(1)  # of each stratum's rows
        self._whole: list[Table] = []
        self._sampled: list[Table] = []
        self._unsaved: list[Table] = []
        self._rows = 0  # in `_sampled`

    def choose(self, strata: np.ndarray) -> np.ndarray:
        """Return which of some new rows to `add`, given their strata."""
        if len(strata) and (missing := strata.max() + 1 - len(self._weights)) > 0:
            self._weights = np.append(self._weights, np.ones(missing))
        is_kept = self._random.random(len(strata)) * self._weights[strata] < 1
        is_kept[: self._whole_rows_left] = True
        return np.flatnonzero(is_kept)

    def choose_among(self, count: int) -> np.ndarray:
        """Return which of so many new rows to `add`, for a sample with one stratum."""
        while count > self._capacity * self._weights[0]:
            self._thin()
        if self._weights[0] == 1:
            return np.arange(count)
        kept = self._random.binomial(count, 1 / self._weights[0])
        return self._random.integers(count, size=kept)

    def add(self, table: Table) -> None:
        """Add the rows that were just chosen."""
        count = length_of(table)
        whole = min(count, self._whole_rows_left)
        weights = self._weights[self._strata_of(table)].astype(np.float32)
        weights[:whole] = 1
        table = table | {"weight": weights}
        self._unsaved = _with_piece(self._unsaved, table)
        if whole:
            self._whole = _with_piece(self._whole, rows_of(table, np.arange(whole)))
            self._whole_rows_left -= whole
            table = rows_of(table, np.arange(whole, count))
        if count > whole:
            self._sampled = _with_piece(self._sampled, table)
            self._rows += count - whole
            row_bytes = sum(column.itemsize for column in table.values())
            while self._rows > self._capacity * min(1, _MAX_BYTES_A_ROW / row_bytes):
                self._thin()

    def pieces(self) -> list[Table]:
        """Return all rows, in tables that never change."""
        return [*self._whole, *self._sampled]

    def take_unsaved(self) -> list[Table]:
        """Return the rows that were added since the last call."""
        unsaved, self._unsaved = self._unsaved, []
        return unsaved

    def _strata_of(self, table: Table) -> np.ndarray:
        if self._stratum is None:
            return np.zeros(length_of(table), np.intp)
        return table[self._stratum]

    def _thin(self) -> None:
        table = joined(self._sampled)
        weights = self._weights.copy()
        strata = self._strata_of(table)
        largest = np.bincount(strata, minlength=1).argmax()
        weights[largest] *= 2
        if table:
            is_kept = (strata != largest) | (self._random.random(len(strata)) < 0.5)
            table = rows_of(table | {"weight": weights[strata].astype(np.float32)}, is_kept)
        self.thinnings += 1
        self._unsaved = []
        self._weights, self._sampled, self._rows = weights, [table], length_of(table)


def _with_piece(pieces: list[Table], piece: Table) -> list[Table]:
    """Return the pieces with one more. Small ones are joined, as each array has a cost."""
    if len(pieces) < _MAX_PIECES:
        return [*pieces, piece]
    sizes = np.array([length_of(table) for table in pieces])
    # An older piece is copied again only once the later ones have outgrown it.
    later = sizes[::-1].cumsum()[::-1] - sizes
    first = int(np.argmax(sizes <= later))
    return [*pieces[:first], joined(pieces[first:]), piece]
