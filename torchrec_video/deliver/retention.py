"""`Keep`: bounding a long run's folder."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from torchrec_video._checks import config_friendly, plain, positive, switch, whole

_SIZE = re.compile(r"\s*(\d[\d_]*\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@config_friendly
@dataclass(frozen=True, kw_only=True)
class Keep:
    """Holds the newest, best and worst clips, and deletes the others that this recorder wrote.

    >>> Keep(last=20, best=5, worst=5, max_bytes="2 GB").max_bytes
    2000000000

    Only whole episodes are ranked. A logger gets each clip that is kept when it finishes. The
    cameras of a clip go together.

    Args:
        last: How many of the newest clips to hold, of each cause.
        best: How many of those with the highest `by`.
        worst: How many of those with the lowest, or with NaN.
        by: A number in `Clip`, or a name from `Recorder(info=)`.
        max_bytes: A number, or text such as `"2 GB"`. Past it ordinary clips go first, then
            requested ones, the best and worst, each cause's newest, and crash clips. The newest
            always stays.
        per: Rank afresh in each stretch of so many steps, by `Clip.step`.
        resume: Also count, and delete, what earlier runs with this tag, rank and worker left.

    Notes:
        A clip is cut short if it is not `complete`, or a request ended it. It then takes no whole
        clip's place among the `last`. A requested clip takes no other's place among the best and
        worst, and of equal clips the older stays. Until there is a whole episode, the numbers so
        far are ranked, and if there is still none at `close`, one warning says so. `per` does not
        go with `Recorder(step="dump")`.

        `max_bytes` does not count sidecars, open clips or a recorder's first MuJoCo model. The
        newest clip and the newest crash clip never go for their size, and if they alone are too
        large, nothing goes for their sake. A clip that could never fit goes first once there is a
        newer one, and a best or worst clip goes first among those. What another process draws
        counts within some clips, and at `close`. `read_clips` is safe while files come and go.

        With `resume`, earlier clips count from the moment that the first new clip ends, if they lie
        directly in the tag's folder under the names that they were given. Without it, one warning
        says so if the earlier clips alone are over `max_bytes`.
    """

    last: int | None = None
    best: int | None = None
    worst: int | None = None
    by: str = "episode_return"
    max_bytes: int | str | None = None
    per: int | None = None
    resume: bool = False

    def __post_init__(self) -> None:
        for name in ("last", "best", "worst"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole(name, count, 0))
        if self.max_bytes is not None:
            object.__setattr__(self, "max_bytes", _bytes(plain(self.max_bytes)))
        object.__setattr__(self, "resume", switch("resume", self.resume))
        if self.per is not None:
            object.__setattr__(self, "per", whole("per", self.per))
            if not (self.best or self.worst):
                raise ValueError("Keep(per=) is for ranking. Give it best= or worst= too.")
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
