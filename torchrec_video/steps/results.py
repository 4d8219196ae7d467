"""`Results`: all that a step has by name, and the one lookup that every option uses."""

from __future__ import annotations

import enum
import math
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Key, key_parts
from torchrec_video.compose.overlays.entries import Numbers
from torchrec_video.compose.shapes import as_tensor, stack_numbers
from torchrec_video.steps.factors import FactorColumns
from torchrec_video.steps.keys import look_up, name_of
from torchrec_video.steps.named_columns import NamedColumns
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.terms import TERMS, Terms
from torchrec_video.threads.host_copy import Column, as_column

FINAL_OBSERVATIONS = "final_obs", "final_observation", "terminal_observation"
Entries = Mapping[Any, Any]  # arrays, lists with an item for each env, and further mappings
ChosenColumn = Tensor | list[Any]  # `[envs, ...]`, or an item for each chosen env
Parts = tuple[tuple[str, int], ...]  # each column's name and index
# Takes a name, with its parts joined by slashes, and whether it holds further entries.
IsWanted = Callable[[str, bool], bool]


class Origin(enum.Enum):
    """Where some entries come from."""

    STEP = enum.auto()  # the observation, the reward and the flags, or all of TorchRL's "next"
    INFO = enum.auto()  # an env's info, whose entries may come and go, or describe the whole batch
    POLICY = enum.auto()
    VALUES = enum.auto()  # `values=`
    TERMS = enum.auto()


class Role(enum.Enum):
    """Which frame an entry goes on."""

    RESULT = enum.auto()  # the one that its step produced
    OBSERVATION = enum.auto()  # that too, but after a reset within the step the next episode's
    POLICY = enum.auto()  # the one before, which the policy saw


class EndedObservations(enum.Enum):
    """What a step's observations are for an env that ends on it."""

    TERMINAL = enum.auto()
    NEXT_EPISODE = enum.auto()
    TERMINAL_OR_BLANK = enum.auto()  # TorchRL fills in what the env withholds


class KeySource(NamedTuple):
    """Some of a step's entries, for the whole batch."""

    entries: Entries
    origin: Origin
    present: Column | None = None  # the envs that have them, if some may not


class Found(NamedTuple):
    """An entry for the whole batch, as it was given."""

    value: Any
    source: KeySource


class Match(NamedTuple):
    """An entry that a pattern matches, for the chosen envs."""

    column: ChosenColumn
    role: Role
    present: Tensor | None = None  # the envs that have it, if some may not
    parts: Parts = ()  # if its columns are entries of their own


class Results(Mapping[Key, Any]):
    """The step's, the policy's and the env's values. They hold only during the step's call.

    As a mapping it has the whole batch, and is what the function of an `Event` or of `success=`
    gets. A key is a name, a tuple of names or a path with slashes. The first source that has it
    counts, and with "next" before it the policy's values are left out.

    Attributes:
        selection: The chosen envs.
        sources: Of the terms, they have just those that an option names.
        factors: The simulator's, from just before the step. They have no keys.
        make_terms: Makes `terms`, if any may be asked for.
        read_states: Gives the numbers of the states that the step has left, if there are any.
        find_reset: Gives the envs whose observation is already their next episode's, if any.
    """

    factors: FactorColumns = types.MappingProxyType({})
    make_terms: Callable[[Results], Terms] | None = None
    ended_observations = EndedObservations.TERMINAL
    read_states: Callable[[], object] | None = None
    find_reset: Callable[[], Column | None] | None = None
    _terms: Terms | None = None

    def __init__(self, selection: Selection, *sources: KeySource) -> None:
        self.selection = selection
        self.sources = sources
        self._batch_size = selection.batch_size

    def __getitem__(self, key: Key) -> Any:
        if (found := self.find(key)) is not None:
            return _as_array(found.value) if found.source.origin is Origin.INFO else found.value
        for source in self.sources:
            if source.origin is not Origin.POLICY and key in source.entries:
                return None  # such as flags that `add` was not given
        raise KeyError(key)

    def __iter__(self) -> Iterator[Key]:
        return iter(dict.fromkeys(name for source in self.sources for name in source.entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def terms(self) -> Terms | None:
        """All terms, which are read as they are asked for."""
        if self._terms is None and self.make_terms:
            self._terms = self.make_terms(self)
        return self._terms

    def add_first(self, source: KeySource) -> None:
        """Add entries that count before all others."""
        self.sources = (source, *self.sources)

    def find(self, key: Key) -> Found | None:
        """Return the entry that the key means."""
        if type(key) is str and "/" not in key and key != TERMS:  # as most are
            for source in self.sources:
                if (value := source.entries.get(key, None)) is not None:
                    return Found(value, source)
            return None
        if not isinstance(key, str | tuple):
            return next((Found(x.entries[key], x) for x in self.sources if key in x.entries), None)
        own_key = _without_next(key)
        for source in self._with_all_terms():
            if own_key != key and source.origin is Origin.POLICY:
                continue
            if (value := look_up(source.entries, own_key)) is not None:
                return Found(value, source)
        return None

    def has_own_terms(self) -> bool:
        """Say whether the loop itself gives an entry that is called "terms"."""
        for source in self.sources:  # noqa: SIM110, as a generator takes twice as long
            if source.entries.get(TERMS, None) is not None:
                return True
        return False

    def owners(self, key: Key, source: KeySource) -> Column | None:
        """Return the envs that have the entry for the step's own episode, if some may not."""
        if self.find_reset is None or self._role(name_of(key), source) is not Role.OBSERVATION:
            return source.present
        reset = self.find_reset()
        owners = np.ones(self._batch_size, bool) if reset is None else ~reset
        return as_tensor(owners).reshape(self._batch_size)

    def may_come_later(self, key: Key) -> bool:
        """Say whether a key that this step lacks is no mistake for all that."""
        if self.terms is not None and self.terms.rules_out(name_of(key)):
            return False
        return any(source.origin is Origin.INFO for source in self.sources)

    def for_functions(self) -> Mapping[Key, Any]:
        """Return these results in the form that the user's functions expect."""
        return self

    def mappings(self) -> list[Entries]:
        """Return the entries of each source."""
        return [source.entries for source in self.sources]

    def observations(self) -> object:
        """Return all that the policy will see next."""
        return self.get("observation")

    def terminated(self) -> Column | None:
        """Return that flag of each env, in the batch's shape."""
        for source in self.sources:
            if source.origin is Origin.STEP and "terminated" in source.entries:
                return source.entries["terminated"]
        return None

    # The chosen envs' part of an entry, in the form that each option takes.

    def flags(self, value: Any) -> Column:
        """Return the chosen envs' flags in their own dtype. All but one for each env is refused."""
        if isinstance(value, list):  # an env whose info lacks the entry has `None`
            value = [False if item is None else item for item in value]
        return self.selection.one_flag_each(value, self._batch_size)

    def column(self, key: Key, of_own_episode: bool = False) -> ChosenColumn | None:
        """Return the entry for `info` or a `Text`. In a list, an env that lacks it has `None`."""
        if (found := self.find(key)) is None or (column := self._chosen(found.value)) is None:
            return None
        present = self.owners(key, found.source) if of_own_episode else found.source.present
        if present is None:
            return column
        on_host = as_column(self.selection(present))
        if not isinstance(on_host, np.ndarray) or on_host.all():  # a device is not waited for
            return column
        if isinstance(column, Tensor):
            column = column.clone()
        return [x if is_there else None for x, is_there in zip(column, on_host, strict=True)]

    def numbers(self, key: Key) -> Numbers | None:
        """Return the entry for an overlay, with NaN for an env that lacks it.

        One that holds no numbers raises a `ValueError`.
        """
        if (found := self.find(key)) is None:
            return None
        column = self._chosen(found.value)
        if isinstance(column, list) and all(item is None for item in column):
            return None
        tensor = stack_numbers(column)
        present = self._present(found.source)
        if present is not None and not tensor.is_floating_point():  # floats are NaN there already
            present = present.to(tensor.device).view(-1, *[1] * (tensor.ndim - 1))
            tensor = torch.where(present, tensor.double(), math.nan)
        return Numbers(tensor, self._agent_dims(key, found.source))

    def role(self, key: Key) -> Role | None:
        """Return which frame the entry goes on, if it is there."""
        found = self.find(key)
        return None if found is None else self._role(name_of(key), found.source)

    def matching(self, is_wanted: IsWanted, is_term_wanted: IsWanted) -> dict[str, Match]:
        """Return the entries for `data`, by their names."""
        matches = {}
        for source in reversed(self.sources):
            wants = is_term_wanted if source.origin is Origin.TERMS else is_wanted
            for name, value in self._wanted_items(source.entries, wants, ""):
                if isinstance(value, NamedColumns):
                    parts = tuple((f"{name}/{part}", at) for part, at in value.places.items())
                    matches[name] = Match(self.selection(value.matrix), Role.RESULT, parts=parts)
                elif (column := self._chosen(value)) is not None:
                    matches[name] = Match(column, self._role(name, source), self._present(source))
        return matches

    def numeric_keys(self) -> list[Key]:
        """Return the keys of the entries that have numbers for each env."""
        keys: dict[Key, None] = {}
        for source in sorted(self.sources, key=lambda source: source.origin.value):
            for key, value in _leaves(source.entries):
                if not isinstance(self._chosen(value), Tensor):
                    continue
                # An env's info may hold averages of its whole batch.
                if source.origin is not Origin.INFO or self._has_envs_first(as_tensor(value)):
                    keys[key] = None
        return list(keys)

    # What differs for a TensorDict.

    def _chosen(self, value: Any) -> ChosenColumn | None:
        """Return the chosen envs' part of a value that is no mapping."""
        if value is None or isinstance(value, Mapping):
            return None
        rows = self.selection.rows
        try:
            tensor = as_tensor(value)
        except (TypeError, ValueError):  # text, or a list with gaps
            if isinstance(value, list | tuple | np.ndarray) and (len(value),) == self._batch_size:
                return [value[row] for row in rows]
            return [value] * len(rows)
        if not self._has_envs_first(tensor):  # one value for the whole batch
            return tensor.expand(len(rows), *tensor.shape)
        return self.selection(tensor)

    def _role(self, name: str, source: KeySource) -> Role:
        if source.origin is Origin.POLICY:
            return Role.POLICY
        if source.origin is Origin.STEP and name.partition("/")[0] == "observation":
            return Role.OBSERVATION
        return Role.RESULT

    def _agent_dims(self, key: Key, source: KeySource) -> int:
        """Return how many of an entry's further dimensions are known to count agents."""
        return 0

    def _is_hidden(self, name: str) -> bool:
        """Say whether patterns pass over the entries of this name."""
        return name in FINAL_OBSERVATIONS

    def _with_all_terms(self) -> list[KeySource]:
        """Return the sources, with all terms in the place of the named ones, or else last."""
        if self.terms is None:
            return list(self.sources)
        terms = KeySource({TERMS: self.terms}, Origin.TERMS)
        return [terms if x.origin is Origin.TERMS else x for x in (*self.sources, terms)]

    def _present(self, source: KeySource) -> Tensor | None:
        return None if source.present is None else self.selection(source.present)

    def _has_envs_first(self, tensor: Tensor) -> bool:
        return tensor.shape[: len(self._batch_size)] == self._batch_size

    def _wanted_items(
        self, entries: Entries, is_wanted: IsWanted, prefix: str
    ) -> Iterator[tuple[str, Any]]:
        for part in entries.keys():  # noqa: SIM118
            name = f"{prefix}{part}"
            if self._is_hidden(part) or not is_wanted(name, True):
                continue
            value = entries.get(part)
            if name.startswith(("observation", "action")) and isinstance(value, tuple):
                value = dict(enumerate(value))  # of a Tuple space
            if isinstance(value, NamedColumns) and _is_all_wanted(name, value, is_wanted):
                yield name, value
            elif isinstance(value, Mapping):
                yield from self._wanted_items(value, is_wanted, f"{name}/")
            elif is_wanted(name, False):
                yield name, value


def _as_array(value: Any) -> Any:
    """Join a list with numbers for each env, as a batch's infos give it. Anything else stays."""
    kinds = int, float, np.generic, np.ndarray
    if type(value) is not list or not all(isinstance(item, kinds) for item in value):
        return value
    return np.array(value) if len(set(map(np.shape, value))) == 1 else value


def _without_next(key: Key) -> Key:
    """Return what follows TorchRL's "next" in the key, or else the key itself."""
    if isinstance(key, str):
        return key.removeprefix("next/")
    if len(key) > 1 and key[0] == "next":
        return key[1] if len(key) == 2 else key[1:]
    return key


def _is_all_wanted(name: str, columns: NamedColumns, is_wanted: IsWanted) -> bool:
    is_whole = len(columns) == columns.matrix.shape[1] > 0
    return is_whole and all(is_wanted(f"{name}/{part}", False) for part in columns)


def _leaves(entries: Entries) -> Iterator[tuple[Key, Any]]:
    for name, value in entries.items():
        if isinstance(value, Mapping):
            for key, leaf in _leaves(value):
                yield (name, *key_parts(key)), leaf
        else:
            yield str(name), value
