"""A row: one step, one reset, or the late news that some episodes have ended."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from torchrec_video.compose.overlays.entries import Entry
from torchrec_video.compose.overlays.outcome import TERMINATED, TRUNCATED
from torchrec_video.threads.host_copy import Column, HostCopy
from torchrec_video.threads.problems import Problems
from torchrec_video.timeline.info import StepInfo

Mask = np.ndarray
EVERYONE = slice(None)
_FLAGS = frozenset(("terminated", "truncated", "done", "moved", "first", "withheld"))


@dataclass(eq=False, slots=True)
class Row:
    """Its small columns go to the host in one copy. The history's columns stay on their device."""

    kind: Literal["step", "reset", "masked reset", "automatic reset", "end"]
    index: int  # counts all rows
    serial: int  # counts the steps and full resets, and picks the slot. A pause skips its slots
    step: int  # the steps before it
    copy: HostCopy | None = None  # if episodes are counted, and until the row is read
    info: StepInfo | None = None
    entries: dict[Any, bool] = field(default_factory=dict)  # whether each is the policy's
    captions: dict[Any, np.ndarray] = field(default_factory=dict)
    hides: str | None = None  # as in a `Step`
    seeds: Sequence[int | None] | None = None
    # For the history.
    is_watched: bool = False
    follows_gap: bool = False  # a pause or an interrupt came before it
    request: Any = None  # of `start`
    label: int | None = None  # what `step=` gave, if that cannot wait until the row is read
    has_slot_pictures: bool = False
    names: dict[Entry, Any] = field(default_factory=dict)  # of its entries' columns in the ring
    own: tuple[np.ndarray | None, dict[Any, Tensor]] | None = None  # some envs, and their columns
    # From the copy. A mask of no env is `None`, except that `moved` is then all.
    columns: dict[Any, np.ndarray] = field(default_factory=dict)  # by entry, or an event's number
    reward: np.ndarray | None = None
    total: np.ndarray | None = None
    success: Mask | None = None
    outcome: np.ndarray | None = None
    moved: Mask | None = None  # once it is counted, a step's is the envs that it counts for
    first: Mask | None = None
    restarted: Mask | None = None
    withheld: Mask | None = None
    before: Episodes | None = None  # the history keeps a few, to count the later rows again
    is_counted: bool = False

    def restarted_envs(self) -> np.ndarray:
        return np.flatnonzero(() if self.restarted is None else self.restarted)

    def unpack(self) -> None:
        """This waits for the device, if the copy has not arrived."""
        assert self.copy is not None
        columns = self.columns = dict(self.copy.get())
        take = columns.pop
        self.success = if_any(take("success")) if "success" in columns else None
        if columns.keys().isdisjoint(_FLAGS):  # as on most steps
            self.reward = take("reward", None)
            return
        self.outcome = outcomes(
            take("terminated", None), take("truncated", None), take("done", None)
        )
        self.reward, self.moved = take("reward", None), take("moved", None)
        self.withheld, self.total = if_any(take("withheld", None)), take("total", None)
        self.first = restarted = take("first", None)
        if restarted is not None and self.outcome is not None:
            restarted = restarted & (self.outcome == 0)
        self.restarted = restarted = if_any(restarted)
        if restarted is not None:
            self.moved = ~restarted if self.moved is None else self.moved & ~restarted


def if_any(mask: Column | None) -> Column | None:
    """`None` for a mask of no env, where that can be known without waiting for a device."""
    return None if isinstance(mask, np.ndarray) and not np.count_nonzero(mask) else mask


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


class Rows:
    """Reads the rows in order as they reach the host, and takes each into the running totals."""

    def __init__(
        self, numbers: list[int], on_read: Callable[[Row], None], problems: Problems
    ) -> None:
        """After an interrupt, `on_read` may get a row again."""
        self.episodes = Episodes.starting_at(numbers)
        self.newest = Row("end", -1, 0, 0)
        self.unread: list[Row | Callable[[], Any]] = []
        self._on_read, self._problems = on_read, problems
        self._newest_slot_is_reset = False
        self._first: Mask | None = None  # of the last step that was counted
        self._seeds: dict[int, tuple[int, int | None]] = {}  # by env: an episode, and its seed
        self._doubtful = np.full(len(numbers), -1)  # each env's last episode that may lack a step

    def new(self, kind: Any, step: int) -> Row:
        """Resets with no step between them share a slot."""
        takes_slot = kind == "step" or (kind == "reset" and not self._newest_slot_is_reset)
        return Row(kind, self.newest.index + 1, self.newest.serial + takes_slot, step)

    def append(self, row: Row, late_steps: int) -> None:
        """From this one assignment on, the row exists."""
        self.newest, self.unread = row, [*self.unread, row] if row.copy else self.unread
        if row.kind in ("step", "reset"):
            self._newest_slot_is_reset = row.kind == "reset"
        self._read(wait_until=row.serial - 1 - late_steps)

    def then(self, action: Callable[[], Any]) -> None:
        """Do this once the rows so far are read."""
        self.unread.append(action) if self.unread else action()

    def catch_up(self) -> None:
        """This waits for the device."""
        self._read(wait_until=self.newest.serial)

    def renumber(self, next_numbers: list[int]) -> None:
        number = np.array(next_numbers) - (self.episodes.length > 0)
        self._doubtful = self._doubtful + (number - self.episodes.number)
        self.episodes = self.episodes._replace(number=number)

    def doubt(self) -> None:
        """A step may be missing here, which could also have started an episode."""
        self._doubtful = self.episodes.number + (self.episodes.outcome != 0)

    def seed_of(self, env: int, episode: Episode) -> int | None:
        number, seed = self._seeds.get(env, (-1, None))
        return seed if number == episode.number else None

    def is_whole(self, env: int, episode: Episode) -> bool:
        return bool(episode.number > self._doubtful[env])

    def _read(self, wait_until: int) -> None:
        while self.unread:
            row = self.unread[0]
            if not isinstance(row, Row):
                del self.unread[0]
                row()
                continue
            if row.copy and row.serial > wait_until and not row.copy.has_arrived():
                return
            try:
                if not row.is_counted:
                    self._count(row)
                self._on_read(row)
            except Exception as error:  # it would stop all later rows
                self._problems.add(error)
            row.columns, row.copy = {}, None
            del self.unread[0]

    def _count(self, row: Row) -> None:
        row.unpack()
        row.before = before = self.episodes
        if row.kind == "step":
            row.moved, self._first = before.running(row.moved), row.first
        elif row.kind == "automatic reset":
            ended = before.outcome != 0
            row.restarted = if_any(ended if self._first is None else ended & self._first)
        self.episodes, row.is_counted = before.after(row).restarted(row.restarted), True
        if row.kind in ("reset", "masked reset") and (row.seeds or self._seeds):
            for env in row.restarted_envs().tolist():
                seed = row.seeds[env] if row.seeds else None
                self._seeds[env] = self.episodes.number.item(env), seed
