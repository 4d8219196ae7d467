"""Factors: an env's circumstances as a step began, such as its terrain or its command."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from torchrec_video.stored.episodes import Factor
from torchrec_video.threads.host_copy import Column


class Timing(enum.Enum):
    """How a step's column gives the values that the step began with."""

    BEFORE_STEP = enum.auto()  # it has them
    AFTER_STEP = enum.auto()  # the column of the step or the reset before has them
    OBSERVED = enum.auto()  # likewise, even if the env was reset within that step
    # It has the seconds until something next happens, and the factor is the seconds since it did.
    EPISODE_TIMER = enum.auto()  # a reset starts it anew
    RUN_TIMER = enum.auto()  # it runs on through resets


@dataclass(eq=False)
class FactorGroup:
    """The key of a column of `[envs, factors]`. A source keeps one for as long as it can be read.

    Attributes:
        factors: One for each element. A value that is not known is NaN.
        step_seconds: For a timer, how long a step takes.
    """

    factors: tuple[Factor, ...]
    timing: Timing = Timing.BEFORE_STEP
    step_seconds: float = 0.0


FactorColumns = Mapping[FactorGroup, Column]
