"""Finding what a step or a reset has for the overlays, `data=`, the events and `success=`."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import first_parts
from torchrec_video.compose.overlays.entries import (
    LABEL_FIELDS,
    Entry,
    Numbers,
    as_numbers,
    names_from,
)
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.steps.step import Batch, Values
from torchrec_video.stored.clip import Labels
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.timeline.data import DataInputs
from torchrec_video.timeline.events import Cause, ReadsValues, causes_of, entry_of, success_of
from torchrec_video.timeline.labels import labels_for
from torchrec_video.timeline.late_columns import LateColumns
from torchrec_video.timeline.mapping_entry import MappingEntry
from torchrec_video.timeline.row import Captions, Row
from torchrec_video.timeline.settings import Settings

REWARD = Entry("reward", as_numbers)  # a step's own column, which is summed over agents


class Inputs:
    """For the env's thread."""

    def __init__(self, settings: Settings, needs: Needs, batch: Batch, problems: Problems) -> None:
        self._data = DataInputs(settings.data, settings.replay is not None, problems)
        # Whether the next step may add to the newest frame.
        self.awaits_policy = bool(needs.entries or settings.data)
        self._saves_data = bool(settings.data)
        self.has_captions, self.late = bool(needs.captions), LateColumns()
        self._events, self._labels = settings.events, settings.labels
        # Each event's `when` under its number, and `success`.
        sources = dict(enumerate(event.when for event in settings.events))
        self.flag_sources: dict[Hashable, Any] = {
            name: source
            for name, source in (sources | {"success": settings.success}).items()
            if source is not None
        }
        self._readers: dict[Hashable, Any] = {"success": success_of}
        self._readers |= {n: functools.partial(causes_of, Cause(n)) for n in sources}
        keys = [entry.key for entry in needs.entries]
        keys += [source for source in self.flag_sources.values() if not callable(source)]
        self._parts = {part for key in keys for part in first_parts(key)}
        self.is_named = functools.cache(self._is_named)
        blank = np.full(len(batch.envs), "", object)
        self._texts: Captions = {text: blank for text in needs.captions if text.key}
        self._needs, self._batch, self._problems = needs, batch, problems
        needs.names.update(names_from({**batch.labels, **settings.labels}, needs.entries))
        self._mappings: dict[Entry, MappingEntry] = {}
        self._known: set[Any] = set()  # the entries that have appeared, and all that has failed
        self._failed: set[Any] = set()
        self._newest: Values | None = None  # for the warning, until the first clip ends
        self._has_checked_keys = False

    @property
    def reads_resets(self) -> bool:
        """Whether anything shows the values of an env that has reset itself."""
        return bool(self._needs.entries or self._texts or self._data.has_observations)

    @property
    def reads_only_arrays(self) -> bool:
        """Whether `entries` does the same for any two steps whose arrays have the same form."""
        return not (self._texts or self._failed)

    def flags(self, name: Hashable, values: Values) -> dict[Any, Column] | None:
        """The columns of one of `flag_sources`, of any dtype, or `None` if it has failed."""
        source, read = self.flag_sources[name], self._readers[name]
        try:
            if isinstance(source, ReadsValues):
                return read(source(values), values)
            try:
                return read(
                    values.ask(source) if callable(source) else entry_of(source, values), values
                )
            except KeyError as error:  # a function names a term by asking for it
                if not (callable(source) and (more := self._batch.with_all_terms(values, error))):
                    raise
            return read(more.ask(source), more)
        except Exception as error:  # raised once the step is recorded
            what = "success="
            if isinstance(name, int):
                what = f"The `when` of the event {self._events[name].name!r}"
            failure = ValueError(f"{what} failed: {type(error).__name__}: {error}")
            failure.__cause__ = error
            self._problems.add(failure)
            return None

    def entries(self, row: Row, values: Values, has_reward: bool) -> dict[Any, Tensor]:
        """In their overlays' forms. One in another form is reported, and shows as absent."""
        tensors = self._data.entries(row, values)
        is_step, awaits_policy = row.kind == "step", self._saves_data
        for text in self._texts:
            self._read_text(text, values)
        for entry in self._needs.entries:
            if entry == REWARD and has_reward:
                self._known.add(entry)
                continue
            found = None
            try:
                found = self._numbers(entry, values)
                if found is not None and (is_step or not found.is_policys):
                    tensors[entry] = entry.form(entry.key, found)
                    row.entries[entry] = found.is_policys
                    self._known.add(entry)
            except ValueError as error:
                has = "" if found is None else f"each env has {list(found.tensor.shape[1:])} and "
                message = f"An overlay cannot show {entry.key!r}: {has}{error}. Instead, "
                if is_step:  # it has more to choose from than a reset
                    self._fail(entry, ValueError(message + _choices(values)))
            awaits_policy |= row.entries.get(entry, True)
        if is_step:
            self.awaits_policy = awaits_policy
            self._newest = None if self._has_checked_keys else values
        return tensors

    def captions(self, only_entries: bool = False) -> Captions:
        captions = dict(self._texts)
        for text in () if only_entries else self._needs.captions:
            if text in captions:
                continue
            try:
                captions[text] = text.captions(self._batch.envs, math.prod(self._batch.size))
            except Exception as error:
                with_note(error, "Raised for a Text, so frames go without it.")
                self._fail(text, error)
        return captions

    def labels(self) -> Labels:
        return labels_for(self._data.shapes, self._labels, self._batch.labels, self._problems)

    def check_keys(self) -> None:
        """As the first clip ends. Until then, a missing key may only be a random warm-up."""
        newest, self._newest = self._newest, None
        self._has_checked_keys |= newest is not None
        missing = [e.key for e in self._needs.entries if e not in self._known | self._failed]
        missing += [text.key for text in self._texts if text.key and text not in self._known]
        if missing and newest is not None:
            self._problems.warn_once(
                f"An overlay shows {', '.join(map(repr, dict.fromkeys(missing)))}, which no step "
                f"has had so far. Unless the policy writes it later, {_choices(newest)}"
            )
        if (unseen := self._data.unseen()) and newest is not None:
            self._problems.warn_once(
                f"data= names {', '.join(map(repr, unseen))}, which no step has had so far. Unless "
                f"it comes later, choose from {newest.numeric_keys()}."
            )

    def _numbers(self, entry: Entry, values: Values) -> Numbers | None:
        if entry not in self._mappings:
            try:
                return values.numbers(entry.key)
            except ValueError:
                if not (entry in self._needs.curves and entry.members(values.numeric_keys())):
                    raise
                self._mappings[entry] = MappingEntry(entry, self._needs.names, self._problems)
        return self._mappings[entry].numbers(values)

    def _is_named(self, name: Any) -> bool:
        """Whether an entry at the top of a step's values may be read, or anything in it."""
        return name != "next" and (name in self._parts or self._data.is_wanted(str(name), True))

    def _read_text(self, text: Any, values: Values) -> None:
        """A caption stays until its entry comes again, which may be only at a reset."""
        if (column := values.column(text.key)) is None:
            return
        self._known.add(text)
        if isinstance(column, list):
            pairs = zip(self._texts[text][:], column, strict=True)
            self._texts[text] = np.array(
                [old if new is None else new for old, new in pairs], object
            )
        elif column.is_cpu:
            self._texts[text] = as_column(column).copy()
        else:
            self._texts[text] = self.late.add(column)

    def _fail(self, cause: Any, error: Exception) -> None:
        if cause not in self._failed:
            self._failed.add(cause)
            self._problems.add(error)


def _choices(values: Any) -> str:
    return f"choose from {values.numeric_keys()}, or for a Label also from {list(LABEL_FIELDS)}."
