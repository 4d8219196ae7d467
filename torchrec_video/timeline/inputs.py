"""Finding what a step or a reset has for the overlays, `data=`, the events and `success=`."""

from __future__ import annotations

import functools
import math

import numpy as np
from torch import Tensor

from torchrec_video.compose.camera import Key, first_parts
from torchrec_video.compose.overlays.entries import (
    LABEL_FIELDS,
    Entry,
    Numbers,
    as_numbers,
    names_from,
)
from torchrec_video.compose.overlays.painter import Needs
from torchrec_video.compose.overlays.text import Text
from torchrec_video.steps.results import Results, Role
from torchrec_video.steps.step import Batch
from torchrec_video.stored.clip import Labels
from torchrec_video.threads.host_copy import as_column
from torchrec_video.threads.problems import Problems, with_note
from torchrec_video.timeline.data import DataInputs
from torchrec_video.timeline.factor_inputs import FactorInputs
from torchrec_video.timeline.flags import Flags
from torchrec_video.timeline.labels import labels_for
from torchrec_video.timeline.late_columns import LateColumn, LateColumns
from torchrec_video.timeline.mapping_entry import MappingEntry
from torchrec_video.timeline.row import Captions, Row, RowEntries
from torchrec_video.timeline.settings import Settings

REWARD = Entry("reward", as_numbers)  # a step's own column, which is summed over agents
# The entries that each kind of row takes. An env that resets itself shows only new observations.
_ROLES: dict[str, tuple[Role, ...]] = {"step": tuple(Role), "automatic reset": (Role.OBSERVATION,)}
_RESET_ROLES = Role.RESULT, Role.OBSERVATION


class Inputs:
    """Reads the entries, captions and flags that the options name, on the env's thread."""

    def __init__(self, settings: Settings, needs: Needs, batch: Batch, problems: Problems) -> None:
        self._data = DataInputs(settings.data, settings.replay is not None, problems)
        # Whether the next step may add to the newest frame.
        self.awaits_policy = bool(needs.entries or settings.data)
        self._saves_data = bool(settings.data)
        self.has_captions = bool(needs.captions)
        self.late = LateColumns()
        self._labels = settings.labels
        self.flags = Flags(settings, problems)
        keys = [entry.key for entry in needs.entries]
        keys += [when for when in self.flags.askers.values() if not callable(when)]
        self._first_parts = {part for key in keys for part in first_parts(key)}
        self.is_named = functools.cache(self._is_named)
        blank = np.full(len(batch.envs), "", object)
        # The newest captions of each `Text` that shows an entry.
        self._texts: dict[Text, np.ndarray | LateColumn] = {
            text: blank for text in needs.captions if text.key
        }
        self.factors: FactorInputs | None = None
        if settings.saves_episodes:
            self.factors = FactorInputs(settings, len(batch.envs), problems)
        self._needs = needs
        self._batch = batch
        self._problems = problems
        needs.names.update(names_from({**batch.labels, **settings.labels}, needs.entries))
        self._mappings: dict[Entry, MappingEntry] = {}
        self._appeared: set[Entry | Text] = set()  # some step or reset has had these
        self._failed: set[Entry | Text] = set()  # these have been reported
        self._newest_results: Results | None = None  # for the warning, until the first clip ends
        self._has_checked_keys = False

    @property
    def reads_resets(self) -> bool:
        """Whether anything shows the values of an env that has reset itself."""
        return bool(self._needs.entries or self._texts or self._data.has_observations)

    @property
    def reads_only_arrays(self) -> bool:
        """Whether `entries` does the same for any two steps whose arrays have the same form."""
        return not (self._texts or self._failed)

    def entries(self, row: Row, results: Results, has_reward: bool) -> RowEntries:
        """Return the entries for `data=` and the overlays, and give the row their roles.

        One that its overlay cannot show is reported, and shows as absent.
        """
        roles = _ROLES.get(row.kind, _RESET_ROLES)
        tensors = self._data.entries(row, results, roles)
        awaits_policy = self._saves_data
        for text in self._texts:
            self._read_text(text, results)
        for entry in self._needs.entries:
            if entry == REWARD and has_reward:
                self._appeared.add(entry)
                continue
            role = results.role(entry.key)
            if (
                role in roles
                and (tensor := self._in_overlays_form(entry, results, row)) is not None
            ):
                tensors[entry] = tensor
                row.entries = {**row.entries, entry: role}
                self._appeared.add(entry)
            # The policy may yet write an entry that is missing.
            if entry not in row.entries or row.entries[entry] is Role.POLICY:
                awaits_policy = True
        if row.kind == "step":
            self.awaits_policy = awaits_policy
            self._newest_results = None if self._has_checked_keys else results
        return tensors

    def policy_keys(self) -> list[str]:
        """Return the names of the saved arrays that the policy wrote."""
        return sorted(self._data.policy_keys)

    def captions(self, only_entries: bool = False) -> Captions:
        """Return each env's captions. `only_entries` leaves out each `Text` that has no key."""
        captions = dict(self._texts)
        if only_entries:
            return captions
        for text in self._needs.captions:
            if text in captions:
                continue
            try:
                captions[text] = text.captions(self._batch.envs, math.prod(self._batch.size))
            except Exception as error:
                with_note(error, "Raised for a Text, so frames go without it.")
                self._fail(text, error)
        return captions

    def labels(self) -> Labels:
        """Return the names of the elements of a clip's vectors."""
        return labels_for(self._data.shapes, self._labels, self._batch.labels, self._problems)

    def check_keys(self) -> None:
        """Warn of the keys that no step has had, once, as the first clip ends.

        Until then, a missing key may only be a random warm-up.
        """
        newest = self._newest_results
        if newest is None:
            return
        self._newest_results = None
        self._has_checked_keys = True
        missing: list[Key] = []
        for entry in self._needs.entries:
            if entry not in self._appeared and entry not in self._failed:
                missing.append(entry.key)
        for text in self._texts:
            if text.key and text not in self._appeared:
                missing.append(text.key)
        if missing:
            self._problems.warn_once(
                f"An overlay shows {', '.join(map(repr, dict.fromkeys(missing)))}, which no step "
                f"has had so far. Unless the policy writes it later, {_choices(newest)}"
            )
        if unseen := self._data.unseen():
            self._problems.warn_once(
                f"data= names {', '.join(map(repr, unseen))}, which no step has had so far. Unless "
                f"it comes later, choose from {newest.numeric_keys()}."
            )

    def _in_overlays_form(self, entry: Entry, results: Results, row: Row) -> Tensor | None:
        """Return the entry in its overlay's form, or `None` if there is nothing to show."""
        numbers = None
        try:
            numbers = self._numbers(entry, results)
            return None if numbers is None else entry.form(entry.key, numbers)
        except ValueError as error:
            if row.kind == "step":  # it has more to choose from than a reset
                has = ""
                if numbers is not None:
                    has = f"each env has {list(numbers.tensor.shape[1:])} and "
                message = f"An overlay cannot show {entry.key!r}: {has}{error}. Instead, "
                self._fail(entry, ValueError(message + _choices(results)))
            return None

    def _numbers(self, entry: Entry, results: Results) -> Numbers | None:
        """Return the entry's numbers. The members of a mapping that a `Plot` shows are joined."""
        if entry not in self._mappings:
            try:
                return results.numbers(entry.key)
            except ValueError:
                if not (entry in self._needs.curves and entry.members(results.numeric_keys())):
                    raise
                self._mappings[entry] = MappingEntry(entry, self._needs.names, self._problems)
        return self._mappings[entry].numbers(results)

    def _is_named(self, name: object) -> bool:
        """Say whether an entry at the top of a step's values may be read, or anything in it."""
        if name == "next":
            return False
        return name in self._first_parts or self._data.is_wanted(str(name), True)

    def _read_text(self, text: Text, results: Results) -> None:
        """Update the captions of a `Text` from its entry.

        A caption stays until its entry comes again, which may be only at a reset.
        """
        assert text.key is not None
        if (column := results.column(text.key)) is None:
            return
        self._appeared.add(text)
        if isinstance(column, list):
            pairs = zip(self._texts[text][:], column, strict=True)
            captions = [old if new is None else new for old, new in pairs]
            self._texts[text] = np.array(captions, object)
        elif column.is_cpu:
            self._texts[text] = as_column(column).copy()
        else:
            self._texts[text] = self.late.add(column)

    def _fail(self, cause: Entry | Text, error: Exception) -> None:
        """Report the error, if it is the first of this `cause`."""
        if cause not in self._failed:
            self._failed.add(cause)
            self._problems.add(error)


def _choices(results: Results) -> str:
    return f"choose from {results.numeric_keys()}, or for a Label also from {list(LABEL_FIELDS)}."
