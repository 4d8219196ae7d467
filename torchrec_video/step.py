"""What an adapter tells a recording: plain tensors with a row for each chosen env.

A mask is a bool tensor, and `None` stands for all rows. Tensors stay on their own device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torchrec_video.compose.camera import Camera, Key

# An outcome is 0 while an episode runs, else one of these or their sum.
TERMINATED = 1
TRUNCATED = 2


class Source(NamedTuple):
    """One image entry of one camera."""

    name: str
    key: Key
    camera: Camera
    agent_dims: int = 0  # batch dimensions that the entry has beyond the env's


class Pictures(Protocol):
    """Every chosen env's picture at one moment. No pixel is read until it is asked for."""

    @property
    def is_rendered(self) -> bool:
        """Whether fetching would call the env, which only a step or a reset may do."""

    @property
    def sources(self) -> list[Source]: ...

    def fetch(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        """Each source's raw `[rows, views, C, H, W]` values."""

    def fetch_new(self, rows: Sequence[int] | None = None) -> list[Tensor]:
        """Just what the env gave, with no copy and for use at once. Other rows hold anything."""

    def hold(self, rows: Sequence[int] | None = None) -> None:
        """Keep `rows` true after the env moves on. Pixels that exist already are all copied."""


class Numbers(NamedTuple):
    """An entry as `[rows, ...]`."""

    tensor: Tensor
    agent_dims: int = 0  # how many of the further dimensions are known to count agents
    is_policys: bool = False  # it describes the picture before the step


class Values(Protocol):
    """The other entries of a step or a reset, by key."""

    def numbers(self, key: Key) -> Numbers | None:
        """The entry, or `None` if it is missing. One that holds no numbers raises ValueError."""

    def numeric_keys(self) -> list[Key]: ...

    def column(self, key: Key) -> Tensor | list[Any] | None:
        """The entry as `[rows, ...]` or as a list with an item for each row, if it is there."""

    def results(self) -> Any:
        """The step's results for the whole batch, as the user knows them."""

    def entry(self, key: Key) -> Any:
        """An entry of `results`, or `None`."""

    def flags(self, value: Any) -> Tensor:
        """The chosen rows of a bool for each env of `results`. Anything else raises."""


class Batch(NamedTuple):
    """What stays the same from step to step."""

    envs: Sequence[int]  # each row's index in the flattened batch
    size: tuple[int, ...]  # of the whole batch
    device: torch.device  # of the rewards and flags
    fps: float | None = None
    bounds: Callable[[Key], tuple[float, float] | None] = lambda key: None


class Step(NamedTuple):
    """The result of one step. An adapter gives it once, and never revises it."""

    pictures: Pictures
    values: Values
    reward: Tensor | np.ndarray | None = None
    outcome: Tensor | np.ndarray | None = None
    moved: Tensor | None = None  # the rows that the env moved on
    # In these two, `None` is no row.
    first: Tensor | None = None  # rows that took no step, and show a new episode's first picture
    withheld: Tensor | None = None  # rows that repeat their last picture, as the env gave none
    hides_ends: bool = False  # the env shows the next episode for rows that ended


class Reset(NamedTuple):
    """The rows in `mask` start a new episode."""

    pictures: Pictures | None  # `None` if the first pictures are not known
    values: Values | None
    mask: Tensor | None = None
    automatic: bool = False  # the rows are just those whose episode has ended
