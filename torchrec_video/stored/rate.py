"""A success rate, as counts of episodes."""

from __future__ import annotations

import math
from typing import NamedTuple


class Rate(NamedTuple):
    """Counts of episodes. An undecided one has neither succeeded nor ended in any of its clips."""

    successes: int = 0
    decided: int = 0
    undecided: int = 0

    def plus(self, other: Rate, times: int = 1) -> Rate:
        return Rate(*(own + times * added for own, added in zip(self, other, strict=True)))

    def __str__(self) -> str:
        if not self.decided:
            return f"unknown ({_episodes(self.undecided)} undecided)"
        percent = math.floor(1000 * self.successes / self.decided + 0.5) / 10  # as in JavaScript
        more = f", and {self.undecided:,} undecided" if self.undecided else ""
        return f"{percent:g}% ({self.successes:,} of {_episodes(self.decided)}{more})"


class RecorderRate(NamedTuple):
    """The success rate of one tag in one run."""

    run: str
    tag: str
    rate: Rate


def _episodes(count: int) -> str:
    return f"{count:,} episode{'s' * (count != 1)}"
