"""A sorted list whose first few places count."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_KEY = operator.itemgetter(0)


class Ranking(Generic[T]):
    """The lowest `key` comes first, and the first `places` items win. No two keys may be equal."""

    def __init__(self, key: Callable[[T], Any], places: int = 0) -> None:
        self._key, self._places = key, places
        self._rows: list[tuple[Any, T]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[T]:
        return (item for _, item in self._rows)

    def last(self) -> list[T]:
        """The last item, if any."""
        return [item for _, item in self._rows[-1:]]

    def wins(self, item: T) -> bool:
        """For an item that is not in the list, whether it would."""
        return len(self._rows) < self._places or self._key(item) <= self._rows[self._places - 1][0]

    def add(self, item: T) -> list[T]:
        """Returns the item that loses its place to it, if any."""
        key = self._key(item)
        index = bisect.bisect_left(self._rows, key, key=_KEY)
        self._rows.insert(index, (key, item))
        return self._at(self._places) if index < self._places else []

    def remove(self, item: T) -> list[T]:
        """Returns the item that moves up into a place, if any."""
        index = bisect.bisect_left(self._rows, self._key(item), key=_KEY)
        del self._rows[index]
        return self._at(self._places - 1) if index < self._places else []

    def _at(self, index: int) -> list[T]:
        return [item for _, item in self._rows[index : index + 1]]
