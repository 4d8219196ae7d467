"""`Keep`: bounding a long run's folder."""

from __future__ import annotations

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from torchrec_video._checks import config_friendly, plain, positive, whole
from torchrec_video.clip import Clip
from torchrec_video.deliver.protocol import Target

_SIZE = re.compile(r"\s*(\d[\d_]*\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@config_friendly
@dataclass(frozen=True, kw_only=True)
class Keep:
    """Holds the newest, best and worst clips, and deletes the others that this recorder wrote.

    >>> Keep(last=20, best=5, worst=5, max_bytes="2 GB").max_bytes
    2000000000

    A logger gets each clip that is kept when it finishes. The cameras of a clip go together.

    Args:
        last: How many of the newest clips to hold.
        best: How many of those with the highest `by`.
        worst: How many of those with the lowest, or with NaN.
        by: A number in `Clip`, or a name from `Recorder(info=)`.
        max_bytes: A number, or text such as `"2 GB"`. Past it the oldest go first and the best and
            worst last. The newest clip that qualifies always stays. Alone, every clip qualifies.
    """

    last: int | None = None
    best: int | None = None
    worst: int | None = None
    by: str = "episode_return"
    max_bytes: int | str | None = None

    def __post_init__(self) -> None:
        for name in ("last", "best", "worst"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole(name, count, 0))
        if self.max_bytes is not None:
            object.__setattr__(self, "max_bytes", _bytes(plain(self.max_bytes)))
        if not isinstance(self.by, str):
            raise TypeError(f"by must name a field of Clip or an entry of info, got {self.by!r}.")
        has_counts = (self.last, self.best, self.worst) != (None, None, None)
        if not (self.last or self.best or self.worst) and (has_counts or self.max_bytes is None):
            raise ValueError("Keep would hold nothing. Give it last=, best=, worst= or max_bytes=.")


def _bytes(size: Any) -> int:
    if isinstance(size, str):
        if not (match := _SIZE.fullmatch(size)):
            raise ValueError(
                f"max_bytes must be a number or like '2 GB' or '500 MiB', got {size!r}."
            )
        power = " kmgt".index((match[2] or " ").lower())
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    return math.ceil(positive("max_bytes", size))


@dataclass(eq=False)
class Held:
    """One clip with all its cameras."""

    score: float | None  # `None` if it has no such number, so it is neither best nor worst
    size: int
    targets: Sequence[Target]  # in folders


class Retention:
    """Applies a `Keep`, for the delivering thread."""

    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._held: dict[Held, None] = {}  # oldest first
        self._size = 0

    def score(self, clip: Clip) -> float | None:
        by = self._keep.by
        if by in ("episode_return", "episode_length") and by not in clip.info and not clip.complete:
            return None  # a few steps' costs would outrank every whole episode
        score = clip.info[by] if by in clip.info else getattr(clip, by, None)
        return float(score) if isinstance(score, Real) else None

    def add(self, clip: Clip, size: int, targets: Sequence[Target]) -> tuple[bool, list[Held]]:
        """Returns whether the new clip qualifies, and the older ones that must go."""
        keep = self._keep
        if not (targets or keep.last or keep.best or keep.worst):
            return True, []
        new = Held(self.score(clip), size, targets)
        self._held[new] = None
        self._size += size
        extremes = self._extremes()
        leaving = []
        if keep.last or keep.best or keep.worst:
            older = list(self._held)[: -keep.last if keep.last else None]
            leaving = [self._remove(held) for held in older if held not in extremes]
        if new in leaving:
            return False, leaving[:-1]
        while (
            isinstance(keep.max_bytes, int) and self._size > keep.max_bytes and len(self._held) > 1
        ):
            ordinary = (held for held in self._held if held not in extremes and held is not new)
            leaving.append(self._remove(next(ordinary, None) or next(iter(self._held))))
        return True, leaving

    def _extremes(self) -> set[Held]:
        """The best and the worst. Of equal ones the older stays."""
        keep = self._keep
        if not (keep.best or keep.worst):
            return set()
        scores = {held: held.score for held in self._held if held.score is not None}
        ranks = {held: (not math.isnan(x), 0 if math.isnan(x) else x) for held, x in scores.items()}
        return {
            *heapq.nlargest(keep.best or 0, ranks, key=ranks.__getitem__),
            *heapq.nsmallest(keep.worst or 0, ranks, key=ranks.__getitem__),
        }

    def _remove(self, held: Held) -> Held:
        del self._held[held]
        self._size -= held.size
        return held
