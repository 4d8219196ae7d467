"""Reading a step's factors on the env's thread: those of `info=`, and the simulator's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key
from torchrec_video.steps.factors import FactorGroup, Timing
from torchrec_video.steps.keys import name_of
from torchrec_video.steps.results import ChosenColumn, EndedObservations, Results, Role
from torchrec_video.stored.episodes import EPISODE_STEP, Factor, Kind
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.settings import Settings

MAX_FACTORS = 40
_MAX_ELEMENTS = 8  # of one key
_MAX_TEXTS = 64
_OUTCOMES = frozenset(
    ("reward", "terminated", "truncated", "done", "success", "is_success", "episode_reward")
)
_GROUPS_OF_OUTCOMES = "terms/reward/", "terms/termination/", "episode/"


class FactorInputs:
    """Gives the factors' columns for the chosen envs. One that fails costs a warning.

    Attributes:
        groups: All that have had a column, and were not given up since.
        earlier: The factors of the envs that the recorder followed before, by their names.
    """

    def __init__(self, settings: Settings, envs: int, problems: Problems) -> None:
        self.groups: list[FactorGroup] = []
        self.earlier: Mapping[str, Factor] = {}
        self._problems = problems
        self._left_out: set[FactorGroup] = set()
        flags = [settings.success, *(event.when for event in settings.events)]
        outcomes = {name_of(when) for when in flags if when is not None and not callable(when)}
        self._keys = [
            _InfoFactor(name, key, envs)
            for name, key in settings.info.items()
            if not (callable(key) or name == EPISODE_STEP or _is_outcome(name_of(key), outcomes))
        ]

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def read(self, results: Results, is_step: bool) -> dict[FactorGroup, Column]:
        """Return the columns of a step, or of a reset."""
        columns = {}
        for key in self._keys:
            try:
                column = key.read(results, is_step)
            except Exception as error:
                self._give_up(key, error)
                continue
            if column is not None and key.group and self._has_room_for(key.group):
                columns[key.group] = column
        is_as_given = results.selection.is_everyone and len(results.selection.batch_size) == 1
        for group, column in results.factors.items():
            if group in self.groups or self._has_room_for(group):
                columns[group] = column if is_as_given else results.selection(column)
        return columns

    def _give_up(self, key: _InfoFactor, error: Exception) -> None:
        self._keys = [other for other in self._keys if other is not key]
        self.groups = [group for group in self.groups if group is not key.group]
        self._problems.warn_once(
            f"info[{key.name!r}] is left out of the table of episodes, as {error}. Clips have it."
        )

    def _has_room_for(self, group: FactorGroup) -> bool:
        if group in self.groups:
            return True
        if group in self._left_out:
            return False
        if reason := self._reason_against(group):
            self._left_out.add(group)
            self._problems.warn_once(
                f"{group.factors[0].name!r} is left out of the table of episodes, as {reason}."
            )
            return False
        self.groups = [*self.groups, group]
        return True

    def _reason_against(self, group: FactorGroup) -> str | None:
        names = [factor.name for other in self.groups for factor in other.factors]
        if len(names) + len(group.factors) > MAX_FACTORS:
            return f"it holds {MAX_FACTORS} factors"
        for factor in group.factors:
            if factor.name in names:
                return "info= has that name"
            if (self.earlier.get(factor.name, factor).kind == "text") != (factor.kind == "text"):
                return "it has been both numbers and text"
        return None


def _is_outcome(name: str, flags: set[str]) -> bool:
    return (
        name in flags
        or name.rpartition("/")[2] in _OUTCOMES
        or name.startswith(_GROUPS_OF_OUTCOMES)
    )


class _InfoFactor:
    """Turns one key of `info=` into a column of numbers that keeps its shape and dtype."""

    def __init__(self, name: str, key: Key, envs: int) -> None:
        self.name = name
        self.group: FactorGroup | None = None  # once the key has had a value
        self._key = key
        self._envs = envs
        self._codes: dict[str, int] = {}
        self._texts: list[str] = []
        self._is_on_host = True

    def read(self, results: Results, is_step: bool) -> Column | None:
        column = self._numbers(results.column(self._key))
        if self.group is None:
            return None
        if column is None:  # a gap, so that the steps around it stay in one block
            shape = self._envs, len(self.group.factors)
            return np.full(shape, math.nan) if self._is_on_host else None
        if column.shape[1] != len(self.group.factors):
            raise ValueError("its shape has changed")
        if is_step:
            self.group.timing = _timing(results, self._key)
        return column

    def _numbers(self, column: ChosenColumn | None) -> Column | None:
        """Return the values as `[envs, elements]`, and make the group from the first ones."""
        if column is None:
            return None
        if isinstance(column, Tensor):
            numbers = as_column(column.reshape(self._envs, -1))
            self._is_on_host = isinstance(numbers, np.ndarray)
            self._describe(numbers.shape[1], _kind_of(str(column.dtype)))
            return numbers.astype(float) if self._is_on_host else numbers
        sample = next((item for item in column if item is not None), None)
        if sample is None:
            return None
        if isinstance(sample, str):
            self._describe(1, "text")
            return self._coded(column)
        first = np.asarray(sample)
        if not (isinstance(sample, Real) or first.dtype.kind in "biuf"):
            raise ValueError("it is neither numbers nor text")
        self._describe(first.size, _kind_of(str(first.dtype)))
        gap = np.full(first.shape, math.nan)
        items = [gap if item is None else item for item in column]
        return np.array(items, float).reshape(self._envs, -1)

    def _describe(self, elements: int, kind: Kind) -> None:
        if self.group is None:
            if not 0 < elements <= _MAX_ELEMENTS:
                raise ValueError(f"it has {elements} numbers, and the limit is {_MAX_ELEMENTS}")
            names = [self.name]
            if elements > 1:
                names = [f"{self.name}[{index}]" for index in range(elements)]
            factors = tuple(Factor(name, kind, self._texts) for name in names)
            self.group = FactorGroup(factors, Timing.AFTER_STEP)
        elif kind != (known := self.group.factors[0].kind):
            if "text" in (kind, known):
                raise ValueError("it has both numbers and text")
            self.group.factors = tuple(x._replace(kind="number") for x in self.group.factors)

    def _coded(self, texts: list[str | None]) -> np.ndarray:
        for text in dict.fromkeys(texts):
            if text is None or text in self._codes:
                continue
            if not isinstance(text, str):
                raise ValueError("it has both numbers and text")
            if len(self._texts) == _MAX_TEXTS:
                raise ValueError(f"it has over {_MAX_TEXTS} different values")
            self._codes[text] = len(self._texts)
            self._texts.append(str(text))
        codes = [math.nan if text is None else self._codes[text] for text in texts]
        return np.array(codes, float)[:, None]


def _kind_of(dtype: str) -> Kind:
    if "bool" in dtype:
        return "bool"
    return "whole" if "int" in dtype else "number"


def _timing(results: Results, key: Key) -> Timing:
    role = results.role(key)
    if role is Role.POLICY or name_of(key).startswith("terms/command/"):
        return Timing.BEFORE_STEP
    if role is Role.OBSERVATION and results.ended_observations is EndedObservations.NEXT_EPISODE:
        return Timing.OBSERVED
    return Timing.AFTER_STEP
