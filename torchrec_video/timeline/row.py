"""A row: one step, one reset, or the late news that some episodes have ended."""

from __future__ import annotations

import types
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.overlays.entries import Entry
from torchrec_video.compose.overlays.text import Text
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.masks import if_any
from torchrec_video.steps.results import EndedObservations, Parts, Role
from torchrec_video.stored.record import TERMINATED, TRUNCATED
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.late_columns import LateColumn
from torchrec_video.timeline.restarts import Mask, restarted_in_place_of_step
from torchrec_video.timeline.triggers import StartRequest

RowKind = Literal["step", "reset", "masked reset", "automatic reset", "end"]
Captions = Mapping[Text, np.ndarray | LateColumn]  # a caption for each env
_EMPTY: Mapping[Any, Any] = types.MappingProxyType({})
EVERYONE = slice(None)
_FLAGS = frozenset(("terminated", "truncated", "done", "moved", "first", "withheld"))


class Datum(NamedTuple):
    """The key of an entry of `data=` among a row's columns."""

    saved: Saved
    is_unsigned: bool = False  # it travels as signed, which torch can gather
    parts: Parts = ()


class OfReset(NamedTuple):
    """The key of an automatic reset's entry among the columns of its step."""

    entry: Entry | Datum


RowEntries = dict[Entry | Datum, Tensor]  # for the overlays and for `data=`, as `[envs, ...]`
# The name of an entry's column in the ring: the entry, and its shape, dtype and device.
RingName = tuple[Entry | Datum | OfReset, torch.Size, torch.dtype, torch.device]


class OwnColumns(NamedTuple):
    """A masked reset's pictures and entries, which it keeps itself as it has no slot."""

    envs: np.ndarray | None  # the envs that the columns have, in order, or `None` for all
    columns: dict[Hashable, Tensor]  # by a camera's index, or by an entry


class Row:
    """The record of one step, reset or late end, for all chosen envs.

    Its small columns go to the host in one copy. The history's columns stay on their device.
    """

    # Most rows keep most of these defaults, so they are the class's, and a row is quick to make.
    copy: HostCopy | None = None  # if episodes are counted, and until the row is read
    info: StepInfo | None = None
    entries: Mapping[Entry | Datum, Role] = _EMPTY
    captions: Captions = _EMPTY
    ended_observations: EndedObservations = EndedObservations.TERMINAL
    seeds: Sequence[int | None] | None = None
    is_paused: bool = False  # it is in no count and no table

    # These are for the history.
    is_watched: bool = False
    follows_gap: bool = False  # a pause or an interrupt came before it
    request: StartRequest | None = None
    label: int | None = None  # what `step=` gave, if that cannot wait until the row is read
    has_slot_pictures: bool = False  # its slot in the ring has its pictures
    names: Mapping[Entry | Datum, RingName] = _EMPTY
    own: OwnColumns | None = None

    # These come from the copy. Each array has one value for each env, and is `None` if there is
    # nothing to report: no env has succeeded, ended, stood still, restarted or withheld a picture.
    columns: Mapping[Any, np.ndarray] = _EMPTY  # by entry, or by `Cause`
    reward: np.ndarray | None = None
    total: np.ndarray | None = None  # the true returns where the rewards are scaled, or else NaN
    success: Mask | None = None
    outcome: np.ndarray | None = None
    # The envs that were stepped, if not all. Counting a step leaves only those that it counts for.
    moved: Mask | None = None
    first: Mask | None = None
    restarted: Mask | None = None
    withheld: Mask | None = None
    before: Episodes | None = None  # the history keeps a few, to count the later rows again
    episodes_ended: int = 0
    is_counted: bool = False

    def __init__(self, kind: RowKind, index: int, serial: int, step: int) -> None:
        self.kind = kind
        self.index = index  # counts all rows
        # It counts the steps and full resets, and picks the slot. A pause skips its slots.
        self.serial = serial
        self.step = step  # the steps before it

    def restarted_envs(self) -> np.ndarray:
        """Return the indices of the envs that begin an episode on this row."""
        if self.restarted is None:
            return np.zeros(0, np.intp)
        return np.flatnonzero(self.restarted)

    def unpack(self) -> None:
        """Fill in the fields from the copy. This waits for the device, if that has not arrived."""
        assert self.copy is not None
        columns = self.columns = dict(self.copy.get())
        if "success" in columns:
            self.success = if_any(columns.pop("success"))
        self.reward = columns.pop("reward", None)
        self.total = columns.pop("total", None)
        if columns.keys().isdisjoint(_FLAGS):  # as on most steps
            return
        terminated = columns.pop("terminated", None)
        truncated = columns.pop("truncated", None)
        self.outcome = outcomes(terminated, truncated, columns.pop("done", None))
        self.moved = columns.pop("moved", None)
        self.withheld = if_any(columns.pop("withheld", None))
        self.first = columns.pop("first", None)
        self.restarted = restarted = restarted_in_place_of_step(self.first, self.outcome)
        if restarted is not None:
            self.moved = ~restarted if self.moved is None else self.moved & ~restarted


def outcomes(
    terminated: Mask | None, truncated: Mask | None, done: Mask | None
) -> np.ndarray | None:
    """Return each env's outcome as int8 bits, or `None` if no env has ended.

    An env that is only `done` has terminated, or was truncated if a `terminated` flag denies that.
    """
    if if_any(terminated) is None and if_any(truncated) is None and if_any(done) is None:
        return None
    if done is not None:
        if terminated is None:
            terminated = done if truncated is None else done & ~truncated
        elif truncated is None:
            truncated = done & ~terminated
        else:
            truncated = truncated | (done & ~terminated)
    outcome = None
    for mask, code in (terminated, TERMINATED), (truncated, TRUNCATED):
        if mask is not None:
            bits = mask * np.int8(code)
            outcome = bits if outcome is None else outcome + bits
    return outcome


class Episode(NamedTuple):
    """One env's current episode."""

    number: int = 0
    length: int = 0
    total: float = 0.0
    outcome: int = 0  # the bits `TERMINATED` and `TRUNCATED`, or 0 while it runs
    success: bool = False


class Episodes(NamedTuple):
    """The running totals of each env's current episode: the one place where they are counted.

    Nothing is changed in place, so taking in a row is one assignment, and any thread may read them.
    """

    number: np.ndarray
    length: np.ndarray
    total: np.ndarray
    outcome: np.ndarray
    success: np.ndarray

    @classmethod
    def starting_at(cls, numbers: list[int]) -> Episodes:
        """Return the totals of episodes that have these numbers and have had no step."""
        zeros = (np.zeros(len(numbers), kind) for kind in (int, float, np.int8, bool))
        return cls(np.array(numbers), *zeros)

    def of(self, env: int) -> Episode:
        return Episode(*[field.item(env) for field in self])

    def running(self, moved: Mask | None) -> Mask | None:
        """Return the envs that a step counts for: they moved and had not ended. `None` is all."""
        if not np.count_nonzero(self.outcome):
            return moved
        return self.outcome == 0 if moved is None else moved & (self.outcome == 0)

    def after(self, row: Row, envs: slice = EVERYONE) -> Episodes:
        """Return the totals after this row, whose restarts are left to `restarted`.

        `envs` says which of the row's envs these totals are of.
        """
        number, length, total, outcome, success = self
        moved = None if row.moved is None else row.moved[envs]
        if row.kind == "step":
            length = length + (1 if moved is None else moved)
            if row.reward is not None:
                added = total + row.reward[envs]
                total = added if moved is None else np.where(moved, added, total)
            if row.success is not None:
                succeeded = row.success[envs]
                if moved is not None:
                    succeeded = succeeded & moved
                success = success | succeeded
        else:  # only an episode that has had a step can end
            has_begun = length > 0
            moved = self.running(has_begun if moved is None else moved & has_begun)
        if row.total is not None:
            total = np.where(np.isnan(row.total[envs]), total, row.total[envs])
        if row.outcome is not None:
            ends = row.outcome[envs]
            if moved is not None:
                ends = ends * moved
            outcome = outcome + ends
        return Episodes(number, length, total, outcome, success)

    def restarted(self, mask: Mask | None) -> Episodes:
        """Return the totals after these envs begin a new episode.

        Resets with no step between them start only one episode.
        """
        if mask is None:
            return self
        envs = np.flatnonzero(mask)
        new = Episodes(*map(np.copy, self))
        new.number[envs] += self.length[envs] > 0
        new.length[envs] = new.total[envs] = new.outcome[envs] = new.success[envs] = 0
        return new

    def next_numbers(self) -> list[int]:
        """Return the number of each env's first episode that has had no step yet."""
        return (self.number + (self.length > 0)).tolist()
