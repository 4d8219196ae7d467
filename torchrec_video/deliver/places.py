"""The places that `last`, `best` and `worst` give."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

from torchrec_video.deliver.held import Held
from torchrec_video.deliver.ranking import Ranking
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import is_crash

Contest = tuple[str, Hashable, bool]  # an option, its cause or stretch, and whether all may enter


class Places:
    """A clip enters a few rankings, so its cost does not grow with the clips that are held."""

    def __init__(self, keep: Keep) -> None:
        self.has_whole = False  # until then the numbers so far are ranked
        self._keep = keep
        self._rankings: dict[Contest, Ranking[Held]] = {}
        self._entered: dict[Held, list[Contest]] = {}

    def add(self, new: Held) -> set[Held]:
        """Returns the clips that may have lost a place to it."""
        losers: set[Held] = set()
        if not self.has_whole and self._is_whole(new):
            self.has_whole, losers = True, set(self._entered)
            self._rankings, self._entered = {}, {}
            for held in losers:
                self._enter(held)
        return losers | self._enter(new)

    def remove(self, held: Held) -> set[Held]:
        """Returns the clips that have gained a place."""
        winners: set[Held] = set()
        for contest in self._entered.pop(held):
            winners.update(self._rankings[contest].remove(held))
            if not self._rankings[contest]:
                del self._rankings[contest]
        return winners

    def has_place(self, held: Held) -> bool:
        """For a clip that was not added, whether it would have one."""
        keep = self._keep
        if not (keep.last or keep.best or keep.worst) or is_crash(held.clip):
            return True
        if (held.is_requested and not keep.last) or (self._is_whole(held) and not self.has_whole):
            return True
        return self._wins(held, [*self._by_age(held), *self._by_score(held)])

    def is_extreme(self, held: Held) -> bool:
        """Whether it is among the best or the worst."""
        return self._wins(held, self._by_score(held))

    def _wins(self, held: Held, contests: Iterable[Contest]) -> bool:
        return any(x not in self._rankings or self._rankings[x].wins(held) for x in contests)

    def _enter(self, held: Held) -> set[Held]:
        losers: set[Held] = set()
        self._entered[held] = [*self._by_age(held), *self._by_score(held)]
        for contest in self._entered[held]:
            if contest not in self._rankings:
                option = contest[0]
                key = {"last": _newest, "best": self._highest, "worst": self._lowest}[option]
                self._rankings[contest] = Ranking(key, getattr(self._keep, option))
            losers.update(self._rankings[contest].add(held))
        return losers

    def _by_age(self, held: Held) -> list[Contest]:
        """Whole clips have a second ranking, so that one that was cut short displaces none."""
        clip = held.clip
        if not self._keep.last or is_crash(clip):
            return []
        cause = clip.cause and (clip.event, clip.cause)
        if held.is_cut_short:
            return [("last", cause, True)]
        return [("last", cause, True), ("last", cause, False)]

    def _by_score(self, held: Held) -> list[Contest]:
        """Likewise, a requested clip may be among the best, but displaces none."""
        keep = self._keep
        options = [option for option in ("best", "worst") if getattr(keep, option)]
        if not options or self._score(held) is None:
            return []
        if self.has_whole and not self._is_whole(held):
            return []
        stretch = held.clip.step // keep.per if keep.per else 0
        kinds = [True] if held.is_requested else [True, False]
        return [(option, stretch, is_for_all) for option in options for is_for_all in kinds]

    def _highest(self, held: Held) -> tuple[Any, ...]:
        """NaN is worst, and of equal ones the older wins."""
        score = self._score(held)
        return (0, -score, held.number) if score == score else (1, 0, held.number)

    def _lowest(self, held: Held) -> tuple[Any, ...]:
        score = self._score(held)
        return (1, score, held.number) if score == score else (0, 0, held.number)

    def _score(self, held: Held) -> Any:
        clip, by = held.clip, self._keep.by
        score = clip.info[by] if by in clip.info else getattr(clip, by, None)
        return score if isinstance(score, Real) and not is_crash(clip) else None

    def _is_whole(self, held: Held) -> bool:
        """Whether it is ranked by a final score. A few steps' costs would outrank every episode."""
        keep, clip = self._keep, held.clip
        if not (keep.best or keep.worst) or held.is_cut_short or self._score(held) is None:
            return False
        needs_end = keep.by in ("episode_return", "episode_length") and keep.by not in clip.info
        return clip.terminated or clip.truncated or not needs_end


def _newest(held: Held) -> int:
    return -held.number
