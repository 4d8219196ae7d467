"""A step's values in plain mappings of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key
from torchrec_video.compose.overlays.entries import Numbers
from torchrec_video.compose.shapes import as_tensor, stack_numbers
from torchrec_video.steps.keys import look_up
from torchrec_video.steps.named_columns import NamedColumns
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Found, IsWanted
from torchrec_video.threads.host_copy import Column

FINAL_OBSERVATIONS = "final_obs", "final_observation", "terminal_observation"


class ArrayValues(NamedTuple):
    """Looks a key up in each of `holders` in turn. A tuple leads through nested mappings."""

    selection: Selection
    holders: tuple[Mapping[str, Any], ...]
    # If an entry may come only on some steps, as in an env's info: whether each ever has.
    appeared: dict[Key, bool] | None = None

    def ask(self, function: Callable[[Any], Any]) -> Any:
        return function(self.holders[0])

    def terminated(self) -> Any:
        return self.holders[0].get("terminated")

    def column(self, key: Key) -> Tensor | list[Any] | None:
        found = (look_up(holder, key) for holder in self.holders)
        return self._column(next((value for value in found if value is not None), None))

    def find(self, is_wanted: IsWanted) -> dict[str, Found]:
        found = {}
        for index, holder in enumerate(self.holders):
            for name, value in _wanted_items(holder, is_wanted, ""):
                if isinstance(value, NamedColumns):
                    parts = tuple((f"{name}/{part}", at) for part, at in value.places.items())
                    found[name] = Found(self.selection(value.matrix), index > 0, False, parts=parts)
                elif (column := self._column(value)) is not None:
                    found[name] = Found(column, index > 0, name.partition("/")[0] == "observation")
        return found

    def _column(self, value: Any) -> Tensor | list[Any] | None:
        if value is None or isinstance(value, Mapping):
            return None
        size, rows = self.selection.batch_size, self.selection.rows
        try:
            tensor = as_tensor(value)
        except (TypeError, ValueError):  # text, or a list with gaps
            is_per_env = isinstance(value, list | tuple | np.ndarray) and (len(value),) == size
            return [value[row] if is_per_env else value for row in rows]
        if tensor.shape[: len(size)] != size:  # one value for the whole batch
            return tensor.expand(len(rows), *tensor.shape)
        return self.selection(tensor)

    def numbers(self, key: Key) -> Numbers | None:
        """The second holder is the policy's."""
        for index, holder in reversed(list(enumerate(self.holders))):
            if look_up(holder, key) is not None:
                column = self._replace(holders=(holder,)).column(key)
                if isinstance(column, list) and all(item is None for item in column):
                    return None
                return Numbers(stack_numbers(column), is_policys=index > 0)
        return None

    def numeric_keys(self) -> list[Key]:
        keys = dict.fromkeys(key for holder in self.holders for key in _leaves(holder))
        return [key for key in keys if isinstance(self.column(key), Tensor) and self._is_each(key)]

    def _is_each(self, key: Key) -> bool:
        """An env's info may hold averages of its whole batch, which are no env's numbers."""
        value, size = look_up(self.holders[0], key), self.selection.batch_size
        if self.appeared is None or value is None:
            return True
        return as_tensor(value).shape[: len(size)] == size

    def entry(self, key: Key) -> Any:
        value = look_up(self.holders[0], key)
        if self.appeared is None:
            return value
        self.appeared[key] = self.appeared.get(key, False) or value is not None
        return np.zeros(self.selection.batch_size, bool) if value is None else value

    def flags(self, value: Any) -> Column:
        if isinstance(value, list):  # an env whose info lacks the entry has `None`
            value = [False if item is None else item for item in value]
        return self.selection.one_flag_each(value, self.selection.batch_size)


def _wanted_items(
    holder: Mapping[Any, Any], is_wanted: IsWanted, prefix: str
) -> Iterator[tuple[str, Any]]:
    for part in holder.keys():  # noqa: SIM118
        if part not in FINAL_OBSERVATIONS and is_wanted(name := f"{prefix}{part}", True):
            value = holder[part]
            if name.startswith(("observation", "action")) and isinstance(value, tuple):
                value = dict(enumerate(value))  # of a Tuple space
            if isinstance(value, NamedColumns) and _is_all_wanted(name, value, is_wanted):
                yield name, value
            elif isinstance(value, Mapping):
                yield from _wanted_items(value, is_wanted, f"{name}/")
            elif is_wanted(name, False):
                yield name, value


def _is_all_wanted(name: str, columns: NamedColumns, is_wanted: IsWanted) -> bool:
    is_whole = len(columns) == columns.matrix.shape[1] > 0
    return is_whole and all(is_wanted(f"{name}/{part}", False) for part in columns)


def _leaves(holder: Mapping[str, Any], path: tuple[str, ...] = ()) -> list[Key]:
    keys: list[Key] = []
    for name, value in holder.items():
        own: Key = (*path, name) if path else name
        keys += _leaves(value, (*path, name)) if isinstance(value, Mapping) else [own]
    return keys
