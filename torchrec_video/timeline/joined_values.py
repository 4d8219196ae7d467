"""A step's own values, together with those that were read from its env."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.overlays.entries import Numbers
from torchrec_video.steps.array_values import ArrayValues
from torchrec_video.steps.keys import look_up
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Found, Given, IsWanted, Values
from torchrec_video.steps.tensordict_kinds import is_tensordict
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.timeline.named_keys import NamedKeys

TERMS = "terms"


class OwnValues(Values, Protocol):
    """Those that a step returned."""

    @property
    def selection(self) -> Selection: ...

    @property
    def holders(self) -> Sequence[Any]:
        """The results come first."""

    def terminated(self) -> Any:
        """That flag of each env, in the batch's shape, if it is there."""


class JoinedValues(NamedTuple):
    """Of two entries with one name, the `extra` one counts.

    Attributes:
        present: The envs that have what `values=` gave, if some may not. The others have NaN or 0.
        has_terms: Whether the `terms` in `extra` are the recorder's, and not from `values=`.
    """

    own: OwnValues
    extra: dict[str, Any]
    named: NamedKeys
    present: Any = None
    has_terms: bool = False

    def given(self, own: Given) -> Given:
        """What a raw step with these values is read from."""
        shown, arrays, mappings = own
        return (shown, (*arrays, self.present), (*mappings, self.extra)) if self.extra else own

    def numbers(self, key: Key) -> Numbers | None:
        result = "/".join(key_parts(key)).removeprefix("next/")
        return (self.extra and self._extra_values.numbers(result)) or self.own.numbers(key)

    def find(self, is_wanted: IsWanted) -> dict[str, Found]:
        def is_extra_wanted(name: str, is_mapping: bool) -> bool:
            if self.has_terms and _is_term(name):
                return self.named.data.matches(name, is_mapping)
            return is_wanted(name, is_mapping)

        found = self.own.find(is_wanted)
        present = None if self.present is None else self.own.selection(self.present)
        for name, entry in self._extra_values.find(is_extra_wanted).items():
            found[name] = entry if _is_term(name) else Found(entry.column, False, False, present)
        return found

    def numeric_keys(self) -> list[Key]:
        return list(dict.fromkeys([*self.own.numeric_keys(), *self._extra_values.numeric_keys()]))

    def column(self, key: Key) -> Tensor | list[Any] | None:
        if (column := self._extra_values.column(key)) is None:
            return self.own.column(key)
        if self.present is None or _is_term(key_parts(key)[0]):
            return column
        present = as_column(self.own.selection(self.present))
        if not isinstance(present, np.ndarray) or present.all():  # a device is not waited for
            return column
        column = column.clone() if isinstance(column, Tensor) else column
        return [x if is_there else None for x, is_there in zip(column, present, strict=True)]

    def ask(self, function: Callable[[Any], Any]) -> Any:
        return self.own.ask(lambda results: function(_joined(results, self.extra)))

    def entry(self, key: Key) -> Any:
        entry = look_up(self.extra, key)
        return self.own.entry(key) if entry is None else entry

    def flags(self, value: Any) -> Column:
        return self.own.flags(value)

    @property
    def _extra_values(self) -> ArrayValues:
        return ArrayValues(self.own.selection, (self.extra,))


class _Results(ChainMap[Any, Any]):
    def __missing__(self, key: Any) -> Any:
        """A nested key, as a tuple or with slashes."""
        for holder in self.maps:
            if isinstance(key, str | tuple) and (entry := look_up(holder, key)) is not None:
                return entry
        raise KeyError(key)


def _joined(results: Any, extra: dict[str, Any]) -> Mapping[Any, Any]:
    if is_tensordict(results):
        return results.copy().update(_as_dicts(extra))
    return _Results(extra, results)


def _as_dicts(data: Any) -> Any:
    """TensorDict takes no other mapping."""
    return {k: _as_dicts(x) for k, x in data.items()} if isinstance(data, Mapping) else data


def _is_term(name: str) -> bool:
    return name.partition("/")[0] == TERMS
