"""A step's `Results` in TensorDicts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.steps.keys import look_up, name_of, nested
from torchrec_video.steps.results import ChosenColumn, KeySource, Origin, Results, Role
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
        self.sources = (KeySource(top_entries(after), Origin.STEP),)
        if before is not None:
            self.sources += (KeySource(top_entries(before), Origin.POLICY),)

    def owners(self, key: Key, source: KeySource) -> Column | None:
        top_name = key_parts(nested(source.entries, name_of(key)))[0] if self.find_reset else None
        if top_name in self.base_names:
            return super().owners(key, source)
        return source.present

    def for_functions(self) -> Any:
        step = self.after.copy()
        for source in reversed(self.sources):
            if source.origin in _OF_THE_ENV:
                step.update(_as_entry(source.entries, self.after))
        if (kind := _WITH_OTHER_KEYS.get(type(step))) is None:
            return step
        with_other_keys = object.__new__(kind)  # its constructor would check every entry again
        vars(with_other_keys).update(vars(step), _results=self)
        return with_other_keys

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

    def _role(self, name: str, source: KeySource) -> Role:
        """An observation is a result that the step's input has too."""
        if source.origin is Origin.POLICY and name not in _NOT_OBSERVED:
            return Role.POLICY
        if source.origin is not Origin.STEP or name.rpartition("/")[2] in _NOT_OBSERVED:
            return Role.RESULT
        return Role.RESULT if look_up(self._before, name) is None else Role.OBSERVATION

    def _agent_dims(self, key: Key, source: KeySource) -> int:
        if source.origin in _OF_THE_ENV:
            return 0
        path = key_parts(nested(source.entries, name_of(key)))
        if len(path) == 1:
            return 0
        return look_up(source.entries, path[:-1]).ndim - self.after.ndim

    def _is_hidden(self, name: str) -> bool:
        return name == "next" or name.startswith("_")


class _OtherKeys:
    """Lets the TensorDict that a function gets find the keys that it lacks, as `Results` does.

    Those are the policy's entries, other spellings, and terms that would be slow to add each step.
    """

    _results: TensorDictResults | None = None

    def get(self, key: Any, *args: Any, **options: Any) -> Any:
        entry = super().get(key, None)  # type: ignore[misc]
        if entry is None:
            entry = self._find(key)
        if entry is None:
            return super().get(key, *args, **options)  # type: ignore[misc]
        return entry

    def __getitem__(self, key: Any) -> Any:
        try:
            return super().__getitem__(key)  # type: ignore[misc]
        except KeyError:
            if (entry := self._find(key)) is None:
                raise
        if is_non_tensor(entry):
            return TensorDict({"entry": entry}, entry.batch_size)["entry"]  # which unwraps it
        return entry

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(key) or self._find(key) is not None  # type: ignore[misc]

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_results": None}  # type: ignore[operator]

    def _find(self, key: Key) -> Any:
        if self._results is None or (found := self._results.find(key)) is None:
            return None
        if found.source.origin in _OF_THE_ENV:
            return _as_entry(found.value, self._results.after)
        return found.value


class _StepTensorDict(_OtherKeys, TensorDict):
    pass


class _LazyStepTensorDict(_OtherKeys, LazyStackedTensorDict):
    pass


_WITH_OTHER_KEYS = {TensorDict: _StepTensorDict, LazyStackedTensorDict: _LazyStepTensorDict}


def _as_entry(value: Any, like: TensorDictBase) -> Tensor | TensorDictBase:
    if isinstance(value, Mapping):
        entries = {name: _as_entry(item, like) for name, item in value.items()}
        return TensorDict(entries, like.batch_size)
    return as_tensor(value)
