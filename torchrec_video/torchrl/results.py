"""A step's `Results` in TensorDicts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tensordict import TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.keys import look_up, name_of, nested
from torchrec_video.steps.results import ChosenColumn, Origin, Results, Role, Source
from torchrec_video.steps.selection import Selection
from torchrec_video.threads.host_copy import Column
from torchrec_video.torchrl.flags import top_entries

_NOT_OBSERVED = "reward", "done", "terminated", "truncated"
_OF_THE_ENV = Origin.VALUES, Origin.TERMS


class TensorDictResults(Results):
    """Has the entries of `after`, and as the policy's those that only the step's input has.

    Attributes:
        after: What the step or the reset gave.
        base_names: The observations of the base env, which its own reset overwrites. A transform's
            entries, such as a count of steps, may still be the ended episode's.
    """

    base_names: Collection[str] = ()

    def __init__(
        self, selection: Selection, after: TensorDictBase, before: TensorDictBase | None = None
    ) -> None:
        self.selection = selection
        self.after = after
        self._batch_size = after.batch_size  # of a partial step, it has only the envs that moved
        self._before = after if before is None else before
        self.sources = (Source(top_entries(after), Origin.STEP),)
        if before is not None:
            self.sources += (Source(top_entries(before), Origin.POLICY),)

    def owners(self, key: Key, source: Source) -> Column | None:
        if self.find_reset and name_of(key).partition("/")[0] in self.base_names:
            return super().owners(key, source)
        return source.present

    def for_functions(self) -> Any:
        return _AsTensorDict(self)

    def observations(self) -> object:
        return {name: entry for name, entry in self.after.items() if name != "reward"}

    def terminated(self) -> Tensor | None:
        flags = self.after.get("terminated", None)
        if flags is None:
            flags = self.after.get("done", None)
        if flags is None:
            return None
        size = self.after.batch_size
        if flags.numel() == size.numel():
            return flags.reshape(size)
        return flags.reshape(*size, -1).any(-1)

    def numeric_keys(self) -> list[Key]:
        return [key for key in super().numeric_keys() if key_parts(key)[0] != "next"]

    def _chosen(self, value: Any) -> ChosenColumn | None:
        if not is_non_tensor(value):
            return super()._chosen(value)
        items = value.reshape(-1).tolist() if self.after.ndim else [value.data]
        return [items[position] for position in self.selection.positions()]

    def _role(self, name: str, source: Source) -> Role:
        """An observation is a result that the step's input has too."""
        if source.origin is Origin.POLICY and name not in _NOT_OBSERVED:
            return Role.POLICY
        if source.origin is not Origin.STEP or name.rpartition("/")[2] in _NOT_OBSERVED:
            return Role.RESULT
        return Role.RESULT if look_up(self._before, name) is None else Role.OBSERVATION

    def _agent_dims(self, key: Key, source: Source) -> int:
        if source.origin in _OF_THE_ENV:
            return 0
        path = key_parts(nested(source.entries, name_of(key)))
        if len(path) == 1:
            return 0
        return look_up(source.entries, path[:-1]).ndim - self.after.ndim

    def _is_hidden(self, name: str) -> bool:
        return name == "next" or name.startswith("_")


class _AsTensorDict:
    """What a function gets: it passes for the "next" TensorDict, and finds keys as `Results` does.

    A real TensorDict would have to hold all terms on every step, and is slow to make. So one is
    made only for a function that does more than look a key up, and that may then change it.
    """

    def __init__(self, results: TensorDictResults) -> None:
        self._results = results
        self._joined: TensorDictBase | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._results.after)

    def get(self, key: Key, default: Any = None) -> Any:
        if self._joined is not None and (entry := self._joined.get(key, None)) is not None:
            return entry
        if (found := self._results.find(key)) is None:
            return default
        if found.source.origin in _OF_THE_ENV:
            return _as_entry(found.value, self._results.after)
        return found.value

    def __getitem__(self, key: Any) -> Any:
        is_key = type(key) is str or (type(key) is tuple and all(type(x) is str for x in key))
        entry = self.get(key) if is_key else None
        if type(entry) is Tensor or (entry is not None and not is_non_tensor(entry)):
            return entry
        if entry is None:  # an index, or TensorDict's own error
            return self._tensordict()[key]
        return TensorDict({"entry": entry}, entry.batch_size)["entry"]  # which unwraps it

    def __contains__(self, key: Key) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: Any, value: Any) -> None:
        self._tensordict()[key] = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tensordict(), name)

    def __iter__(self) -> Iterator[TensorDictBase]:
        return iter(self._tensordict())

    def __len__(self) -> int:
        return len(self._results.after)

    def __repr__(self) -> str:
        return repr(self._tensordict())

    def _tensordict(self) -> TensorDictBase:
        if self._joined is None:
            after = self._results.after
            joined = after.copy()
            for source in reversed(self._results.sources):
                if source.origin in _OF_THE_ENV:
                    joined.update(_as_entry(source.entries, after))
            self._joined = joined
        return self._joined


def _as_entry(value: Any, like: TensorDictBase) -> Tensor | TensorDictBase:
    if isinstance(value, Mapping):
        entries = {name: _as_entry(item, like) for name, item in value.items()}
        return TensorDict(entries, like.batch_size)
    return as_tensor(value)
