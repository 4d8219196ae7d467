"""What an adapter tells the timeline. Columns have a value for each chosen env, on its own device.

They may be the env's own memory, so they hold only during the call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from torchrec_video.compose.camera import Key, Source
from torchrec_video.compose.overlays.entries import Numbers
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
        """Each source's raw `[envs, views, C, H, W]` values."""

    def fetch_new(self, envs: Sequence[int] | None = None) -> list[Tensor]:
        """Just what the env gave, with no copy and for use at once. Other envs hold anything."""

    def hold(self, envs: Sequence[int] | None = None) -> None:
        """Keep these true after the env moves on. Pixels that exist already are all copied."""


Parts = tuple[tuple[str, int], ...]  # each column's name and index


class Found(NamedTuple):
    """An entry as `[envs, ...]`, or as a list with an item for each env."""

    column: Tensor | list[Any]
    is_policys: bool
    is_observation: bool
    present: Tensor | None = None  # the envs that have it, if some may not
    parts: Parts = ()  # if its columns are entries of their own


# Takes a name, with its parts joined by slashes, and whether it holds further entries.
IsWanted = Callable[[str, bool], bool]


class Values(Protocol):
    """The other entries of a step or a reset, by key."""

    def numbers(self, key: Key) -> Numbers | None:
        """The entry, or `None` if it is missing. One that holds no numbers raises ValueError."""

    def find(self, is_wanted: IsWanted) -> dict[str, Found]: ...

    def numeric_keys(self) -> list[Key]: ...

    def column(self, key: Key) -> Tensor | list[Any] | None:
        """The entry as `[envs, ...]` or as a list with an item for each env, if it is there."""

    def ask(self, function: Callable[[Any], Any]) -> Any:
        """Call it with the step's results for the whole batch, as the user knows them."""

    def entry(self, key: Key) -> Any:
        """An entry of those results, or `None`."""

    def flags(self, value: Any) -> Column:
        """The chosen envs' part of a flag of any dtype for each env. Anything else raises."""


class Batch(NamedTuple):
    """What stays the same from step to step."""

    envs: Sequence[int]  # each chosen env's index in the flattened batch
    size: tuple[int, ...]  # of the whole batch
    fps: float | None = None
    bounds: Callable[[Key], tuple[float, float] | None] = lambda key: None
    is_viewport: bool = False  # the one image need not show the env whose episodes it follows
    labels: Labels = {}  # the simulator's  # noqa: RUF012
    # For a function that failed on a step's values: those with the terms, if it may lack one.
    with_all_terms: Callable[[Values, KeyError], Values | None] = lambda values, error: None


class Ends(NamedTuple):
    """The flags as the env gave them. The host combines them, which saves the device some ops."""

    terminated: Column | None = None
    truncated: Column | None = None
    done: Column | None = None


class Step(NamedTuple):
    """The result of one step."""

    pictures: Pictures
    values: Values | None = None
    reward: Column | None = None
    ends: Ends = Ends()
    moved: Column | None = None  # the envs that were stepped, if not all
    first: Column | None = None  # those that start an episode: with no step, unless they also end
    withheld: Column | None = None  # those that repeat their last picture, as the env gave none
    hides_ends: bool = False  # the env shows the next episode for those that ended
    total: Column | None = None  # the true returns where the rewards are scaled, or else NaN
    # The ended envs' observations that are not the terminal ones: "all", or the "blank" ones.
    hides: str | None = None


class Restarts(NamedTuple):
    """How a loop goes on to an env's next episode, when it does so without a call of `reset`."""

    within_step: bool = False  # an env that ends shows its next episode: with `first`, only those
    next_step: bool = False  # `first` is the envs that ended on the step before
    guess: str | None = None  # if this is only assumed: the warning for steps that contradict it
    shows_ends: bool = False  # within the step, its pictures have the ended episode's last one too


# All that a raw step is read from: the arrays behind its pictures, or `None` if they must be
# rendered; the adapter's other arrays and bools; and the mappings that hold the entries.
Given = tuple[Any, tuple[Any, ...], Sequence[Mapping[Any, Any]]]
_RAW_COLUMNS = "reward", "total", "first", *Ends._fields


class RawStep(NamedTuple):
    """A step as the env gave it, while no triggered clip is open. The host works out its masks.

    Every env took the step. Flags have any dtype, and a column may be a tensor on the host too.
    """

    pictures: Pictures
    values: Values
    restarts: Restarts
    reward: Column | None = None
    ends: Ends = Ends()
    first: Column | None = None
    total: Column | None = None
    hides: str | None = None
    next_values: Values | None = None  # for the envs that show their next episode
    next_values_differ: bool = False  # from the entries of the same name in `values`
    given: Given | None = None  # if later steps of its form may follow a plan

    def columns(self) -> dict[Hashable, Column]:
        given = self.reward, self.total, self.first, *self.ends
        return {name: x for name, x in zip(_RAW_COLUMNS, given, strict=True) if x is not None}


class OfReset(NamedTuple):
    """The key of an automatic reset's column among those of its step."""

    name: Any


class Reset(NamedTuple):
    """Some envs start a new episode."""

    pictures: Pictures | None  # `None` if the first pictures are not known
    values: Values | None
    mask: Column | None = None  # `None` is all envs
    automatic: bool = False  # in place of a mask: the last step reset those that it ended
    has_results: bool = False  # a loop began with a step, whose picture is all that is known
    seeds: Sequence[int | None] | None = None
