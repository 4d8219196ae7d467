"""A row: one step, one reset, or the late news that some episodes have ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.overlays.entries import Entry
from torchrec_video.compose.overlays.outcome import TERMINATED, TRUNCATED
from torchrec_video.encode.numbers import Saved
from torchrec_video.steps.masks import if_any
from torchrec_video.steps.results import EndedObservations, Parts, Role
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline.info import StepInfo
from torchrec_video.timeline.late_columns import LateColumn
from torchrec_video.timeline.restarts import Mask, restarted_in_place_of_step

Captions = dict[Any, np.ndarray | LateColumn]  # each env's, by their `Text`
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


@dataclass(eq=False, slots=True)
class Row:
    """Its small columns go to the host in one copy. The history's columns stay on their device."""

    kind: Literal["step", "reset", "masked reset", "automatic reset", "end"]
    index: int  # counts all rows
    serial: int  # counts the steps and full resets, and picks the slot. A pause skips its slots
    step: int  # the steps before it
    copy: HostCopy | None = None  # if episodes are counted, and until the row is read
    info: StepInfo | None = None
    entries: dict[Entry | Datum, Role] = field(default_factory=dict)
    captions: Captions = field(default_factory=dict)
    ended_observations: EndedObservations = EndedObservations.TERMINAL
    seeds: Sequence[int | None] | None = None
    # For the history.
    is_watched: bool = False
    follows_gap: bool = False  # a pause or an interrupt came before it
    request: Any = None  # of `start`
    label: int | None = None  # what `step=` gave, if that cannot wait until the row is read
    has_slot_pictures: bool = False
    names: dict[Entry | Datum, Any] = field(
        default_factory=dict
    )  # of its entries' columns in the ring
    own: tuple[np.ndarray | None, dict[Any, Tensor]] | None = None  # some envs, and their columns
    # From the copy. A mask of no env is `None`, except that `moved` is then all.
    columns: dict[Any, np.ndarray] = field(default_factory=dict)  # by entry, or by `Cause`
    reward: np.ndarray | None = None
    total: np.ndarray | None = None
    success: Mask | None = None
    outcome: np.ndarray | None = None
    moved: Mask | None = None  # once it is counted, a step's is the envs that it counts for
    first: Mask | None = None
    restarted: Mask | None = None
    withheld: Mask | None = None
    before: Episodes | None = None  # the history keeps a few, to count the later rows again
    episodes_ended: int = 0
    is_counted: bool = False

    def restarted_envs(self) -> np.ndarray:
        return np.flatnonzero(() if self.restarted is None else self.restarted)

    def unpack(self) -> None:
        """This waits for the device, if the copy has not arrived."""
        assert self.copy is not None
        columns = self.columns = dict(self.copy.get())
        take = columns.pop
        self.success = if_any(take("success")) if "success" in columns else None
        self.reward, self.total = take("reward", None), take("total", None)
        if columns.keys().isdisjoint(_FLAGS):  # as on most steps
            return
        self.outcome = outcomes(
            take("terminated", None), take("truncated", None), take("done", None)
        )
        self.moved = take("moved", None)
        self.withheld = if_any(take("withheld", None))
        self.first = take("first", None)
        self.restarted = restarted = restarted_in_place_of_step(self.first, self.outcome)
        if restarted is not None:
            self.moved = ~restarted if self.moved is None else self.moved & ~restarted


def outcomes(
    terminated: Mask | None, truncated: Mask | None, done: Mask | None
) -> np.ndarray | None:
    """Each env's outcome, or `None` if no env has ended."""
    if if_any(terminated) is None and if_any(truncated) is None and if_any(done) is None:
        return None
    if done is not None and terminated is None:
        terminated = done if truncated is None else done & ~truncated
    elif done is not None and terminated is not None:
        truncated = done & ~terminated if truncated is None else truncated | (done & ~terminated)
    flags = (terminated, TERMINATED), (truncated, TRUNCATED)
    return sum(mask * np.int8(code) for mask, code in flags if mask is not None)  # type: ignore[return-value]


class Episode(NamedTuple):
    """One env's current episode."""

    number: int = 0
    length: int = 0
    total: float = 0.0
    outcome: int = 0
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
        zeros = (np.zeros(len(numbers), kind) for kind in (int, float, np.int8, bool))
        return cls(np.array(numbers), *zeros)

    def of(self, env: int) -> Episode:
        return Episode(*[field.item(env) for field in self])

    def running(self, moved: Mask | None) -> Mask | None:
        """The envs that a step counts for: those that moved and had not ended. `None` is all."""
        if not np.count_nonzero(self.outcome):
            return moved
        return self.outcome == 0 if moved is None else moved & (self.outcome == 0)

    def after(self, row: Row, envs: slice = EVERYONE) -> Episodes:
        """These totals are of the row's `envs`. Its restarts are left to `restarted`."""
        number, length, total, outcome, success = self
        moved = None if row.moved is None else row.moved[envs]
        if row.kind == "step":
            length = length + (1 if moved is None else moved)
            if row.reward is not None:
                added = total + row.reward[envs]
                total = added if moved is None else np.where(moved, added, total)
            if row.success is not None:
                success = success | (row.success[envs] & (True if moved is None else moved))
        else:
            moved = self.running(length > 0 if moved is None else moved & (length > 0))
        if row.total is not None:
            total = np.where(np.isnan(row.total[envs]), total, row.total[envs])
        if row.outcome is not None:
            outcome = outcome + (row.outcome[envs] if moved is None else row.outcome[envs] * moved)
        return Episodes(number, length, total, outcome, success)

    def restarted(self, mask: Mask | None) -> Episodes:
        """Resets with no step between them start only one episode."""
        if mask is None:
            return self
        envs, new = np.flatnonzero(mask), Episodes(*map(np.copy, self))
        new.number[envs] += self.length[envs] > 0
        new.length[envs] = new.total[envs] = new.outcome[envs] = new.success[envs] = 0
        return new

    def next_numbers(self) -> list[int]:
        """The number of each env's first episode that has had no step yet."""
        return (self.number + (self.length > 0)).tolist()
