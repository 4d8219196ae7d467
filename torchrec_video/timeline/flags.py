"""Asking a step for the flags of each `Event` and of `success=`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Literal

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key
from torchrec_video.steps.masks import as_mask, both
from torchrec_video.steps.results import Results
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.events import Cause, ResultsFunction, When
from torchrec_video.timeline.settings import Settings

Asker = int | Literal["success"]  # an event's place among the events, or that option
FlagColumns = dict[Hashable, Column]  # by their `Cause`, or as "success". They have any dtype


class Flags:
    """Reads each asker's flags for the chosen envs, on the env's thread.

    Attributes:
        askers: The key or the function of each.
    """

    def __init__(self, settings: Settings, problems: Problems) -> None:
        self.askers: dict[Asker, When] = {}
        for place, event in enumerate(settings.events):
            if event.when is not None:
                self.askers[place] = event.when
        if settings.success is not None:
            self.askers["success"] = settings.success
        self._events = settings.events
        self._problems = problems
        self._has_appeared: dict[Key, bool] = {}

    def read(self, asker: Asker, results: Results) -> FlagColumns | None:
        """Return the asker's columns, or `None` if it has failed, which is reported."""
        when = self.askers[asker]
        try:
            if not callable(when):
                return self._read_key(asker, when, results)
            if isinstance(when, ResultsFunction):
                return _columns(asker, when(results), results)
            return _columns(asker, when(results.for_functions()), results)
        except Exception as error:  # raised once the step is recorded
            what = "success="
            if isinstance(asker, int):
                what = f"The `when` of the event {self._events[asker].name!r}"
            failure = ValueError(f"{what} failed: {type(error).__name__}: {error}")
            failure.__cause__ = error
            self._problems.add(failure)
            return None

    def warn_of_unseen_keys(self) -> None:
        for key, has_appeared in self._has_appeared.items():
            if not has_appeared:
                self._problems.warn_once(
                    f"An Event or success= waits for {key!r}, which no step has had yet."
                )

    def _read_key(self, asker: Asker, key: Key, results: Results) -> FlagColumns:
        if (found := results.find(key)) is None:
            if not results.may_come_later(key):
                raise KeyError(f"there is no entry {key!r} among {_choices(results)}")
            self._has_appeared.setdefault(key, False)
            return _columns(asker, np.zeros(results.selection.batch_size, bool), results)
        self._has_appeared[key] = True
        columns = _columns(asker, found.value, results)
        if (owners := results.owners(key, found.source)) is None:
            return columns
        present = as_mask(results.flags(owners))  # the others' NaN is no flag
        return {name: both(as_mask(flags), present) for name, flags in columns.items()}


def _columns(asker: Asker, given: object, results: Results) -> FlagColumns:
    if asker == "success":
        return {asker: results.flags(given)}
    if type(given) is Tensor or not isinstance(given, Mapping):
        return {Cause(asker): results.flags(given)}
    return {Cause(asker, name): results.flags(flags) for name, flags in _flattened(given)}


def _flattened(mapping: Mapping[object, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in mapping.items():
        if type(value) is not Tensor and isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def _choices(results: Results) -> list[Key]:
    keys = results.numeric_keys()
    if results.terms is None:
        return keys
    return [*(key for key in keys if key[0] != "terms"), *results.terms.names()]
