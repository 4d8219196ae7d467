"""What an adapter tells the timeline: a `Step` or a `Reset`, of a `Batch`.

Their arrays may be the env's own memory, so they hold only during the call.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from torchrec_video.compose.camera import Key, Source
from torchrec_video.steps.results import Entries, Results
from torchrec_video.stored.clip import Labels
from torchrec_video.threads.host_copy import Column


class Pictures(Protocol):
    """Every chosen env's picture at one moment. No pixel is read until it is asked for."""

    @property
    def is_rendered(self) -> bool:
        """Whether fetching would call the env, which only a step or a reset may do."""

    @property
    def sources(self) -> list[Source]: ...

    def fetch(self, envs: Sequence[int] | None = None) -> list[Tensor]:
        """Return each source's raw `[envs, views, C, H, W]` values."""

    def fetch_new(self, envs: Sequence[int] | None = None) -> list[Tensor]:
        """Return just what the env gave, uncopied and for use at once. Other envs hold anything."""

    def hold(self, envs: Sequence[int] | None = None) -> None:
        """Keep these true after the env moves on. Pixels that exist already are all copied."""


class Batch(NamedTuple):
    """What stays the same from step to step."""

    envs: Sequence[int]  # each chosen env's index in the flattened batch
    size: tuple[int, ...]  # of the whole batch
    fps: float | None = None
    bounds: Callable[[Key], tuple[float, float] | None] = lambda key: None
    is_viewport: bool = False  # the one image need not show the env whose episodes it follows
    labels: Labels = {}  # the simulator's  # noqa: RUF012
    has_env: bool = True  # which a step's results are read from, at a cost
    # If the steps' `Restarts` are only a guess: the warning for a step that contradicts it.
    wrong_guess_warning: str | None = None
    stepped_on_warning: str | None = None  # for a step of an env that has terminated


class Restarts(enum.Enum):
    """How an env that has ended begins its next episode. `timeline/restarts.py` has the rules."""

    WHEN_TOLD = enum.auto()  # at a `Reset`
    NEXT_STEP = enum.auto()  # in place of its next step
    SAME_STEP = enum.auto()  # within the step, whose picture is then not the episode's last
    SAME_STEP_WITH_ENDS = enum.auto()  # likewise, but the step's states have the last ones too
    AS_MARKED = enum.auto()  # where `first` says: within the step if it ends, else in its place

    @functools.cached_property
    def is_within_step(self) -> bool:
        return self not in (Restarts.WHEN_TOLD, Restarts.NEXT_STEP)


class Ends(NamedTuple):
    """The flags as the env gave them. The host combines them, which saves the device some ops."""

    terminated: Column | None = None
    truncated: Column | None = None
    done: Column | None = None


class Columns(NamedTuple):
    """A step's own numbers, with one for each chosen env. Flags have any dtype."""

    reward: Column | None = None
    ends: Ends = Ends()
    first: Column | None = None  # for `Restarts.AS_MARKED`
    total: Column | None = None  # the true returns where the rewards are scaled, or else NaN
    moved: Column | None = None  # the envs that were stepped, if not all

    def by_name(self) -> dict[Hashable, Column]:
        columns = {"reward": self.reward, "total": self.total, "first": self.first}
        columns |= {"moved": self.moved, **self.ends._asdict()}
        return {name: column for name, column in columns.items() if column is not None}


class RestartMasks(NamedTuple):
    """The envs that a step restarts. Each mask is `None` if it is known to have no env."""

    first: Column | None = None  # they begin an episode: in place of the step, unless they end
    within_step: Column | None = None  # they ended, and have begun their next episode already
    withheld: Column | None = None  # those of them whose last picture is gone


class Shown(NamedTuple):
    """A step's pictures."""

    pictures: Pictures
    withheld: Column | None = None  # the envs that repeat their last picture, as the env gave none
    # If it has those of the next episodes, for the envs that were restarted within the step.
    first_pictures: Callable[[], Pictures | None] | None = None


class StepArrays(NamedTuple):
    """All that a step is read from. If the next step's have the same form, it needs no search."""

    pictures: object  # the arrays behind them, or `None` if they must be rendered
    columns: tuple[object, ...]  # those behind its `Columns`
    mappings: Sequence[Entries]  # those of its `Results`


@dataclass(slots=True)
class Step:
    """One step, as the env gave it. The timeline calls only those functions that it needs.

    Attributes:
        results: Gives all that it has by name. It is called at most once.
        columns: Reads the reward and the flags.
        show: Gives the pictures. It is called once, and before `arrays`.
        arrays: Takes the results. Without it, the step cannot go into a block.
        next_results: Gives the observations of the envs that were restarted within the step.
    """

    results: Callable[[], Results | None]
    columns: Callable[[], Columns]
    show: Callable[[RestartMasks], Shown]
    restarts: Restarts = Restarts.WHEN_TOLD
    arrays: Callable[[Results], StepArrays] | None = None
    next_results: Callable[[], Results] | None = None


def known_step(
    results: Results | None,
    columns: Columns,
    shown: Shown,
    restarts: Restarts = Restarts.WHEN_TOLD,
) -> Step:
    """Make a step whose parts have been read already."""
    return Step(lambda: results, lambda: columns, lambda masks: shown, restarts)


class Rollout(NamedTuple):
    """Many steps, whose arrays have time first."""

    arrays: StepArrays
    results_at: Callable[[int], Results]
    pictures_at: Callable[[int], Pictures]


class Reset(NamedTuple):
    """Some envs start a new episode."""

    pictures: Pictures | None  # `None` if the first pictures are not known
    results: Results | None
    mask: Column | None = None  # `None` is all envs
    automatic: bool = False  # in place of a mask: the last step reset those that it ended
    seeds: Sequence[int | None] | None = None
