"""Which of one folder's clips a `Keep` holds."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from torchrec_video.clip import Clip, is_crash
from torchrec_video.deliver.protocol import Undrawn
from torchrec_video.deliver.retention import Keep

# The order in which `max_bytes` takes them.
_ORDINARY, _PINNED, _REQUESTED, _EXTREME, _CRASH = range(5)


@dataclass(eq=False)
class Held:
    """One clip with all its cameras."""

    clip: Clip  # its first camera's
    size: int
    discards: Sequence[Callable[[], None]]
    is_requested: bool = False
    is_split: bool = False  # a request ended it
    states: Undrawn | None = None
    models: dict[Path, int] = field(default_factory=dict)  # with their sizes. Clips share them

    @property
    def is_pinned(self) -> bool:
        return self.states is not None and self.states.is_pinned

    @property
    def is_cut_short(self) -> bool:
        return self.is_split or not self.clip.complete


class Budget:
    """For the delivering thread. It only decides: the caller deletes."""

    def __init__(self, keep: Keep, earlier: Iterable[Held] = ()) -> None:
        self._keep = keep
        self._held = list(earlier)  # oldest first
        self._has_whole = any(map(self._is_whole, self._held))

    def add(self, new: Held) -> list[Held]:
        """Returns the clips that must go, which may include the new one."""
        self._has_whole |= self._is_whole(new)
        return self._hold([*self._held, new])

    def review(self) -> list[Held]:
        """Likewise, as clips of states grow and lose their pins."""
        return self._hold(self._held) if any(held.states for held in self._held) else []

    def models(self) -> set[Path]:
        return {model for held in self._held for model in held.models}

    def turns_down(self, new: Held) -> bool:
        """Whether the counts leave no place for it. The first whole episode always has one."""
        is_first_whole = not self._has_whole and self._is_whole(new)
        return not is_first_whole and new not in self._counted([*self._held, new])[0]

    def _hold(self, everything: list[Held]) -> list[Held]:
        held, extremes = self._counted(everything)
        if isinstance(self._keep.max_bytes, int):
            for each in held:
                each.size = each.states.size() if each.states else each.size
            held = _within(self._keep.max_bytes, held, extremes)
        self._held, staying = held, set(held)
        return [x for x in everything if x not in staying]

    def _counted(self, clips: list[Held]) -> tuple[list[Held], set[Held]]:
        """Those that `last`, `best` and `worst` hold, and the best and worst among them."""
        keep, extremes = self._keep, self._extremes(clips)
        if not (keep.last or keep.best or keep.worst):
            return clips, extremes
        staying = extremes | self._newest(clips)
        staying |= {x for x in clips if is_crash(x.clip) or (x.is_requested and not keep.last)}
        return [x for x in clips if x in staying or x.is_pinned], extremes

    def warning(self) -> str | None:
        """For the end of a run in which nothing could be ranked."""
        if self._has_whole or not (self._keep.best or self._keep.worst):
            return None
        return (
            f"Keep found no whole episode with a {self._keep.by!r} to rank, so it went by the "
            "numbers so far, where clips had any. If episodes do not end here, use Keep(last=), "
            "or rank by= an entry of info with a video_length."
        )

    def _score(self, held: Held) -> Any:
        clip, by = held.clip, self._keep.by
        score = clip.info[by] if by in clip.info else getattr(clip, by, None)
        return score if isinstance(score, Real) and not is_crash(clip) else None

    def _is_whole(self, held: Held) -> bool:
        """Whether its score is final. A few steps' costs would outrank every whole episode."""
        clip, by = held.clip, self._keep.by
        needs_end = by in ("episode_return", "episode_length") and by not in clip.info
        has_ended = clip.terminated or clip.truncated or not needs_end
        return has_ended and not held.is_cut_short and self._score(held) is not None

    def _newest(self, clips: list[Held]) -> set[Held]:
        """Of each cause. One that was cut short takes no whole one's place."""
        if not (last := self._keep.last):
            return set()
        by_cause: dict[Any, list[Held]] = collections.defaultdict(list)
        for held in clips:
            if not is_crash(clip := held.clip):
                by_cause[clip.cause and (clip.event, clip.cause)].append(held)
        newest: set[Held] = set()
        for own in by_cause.values():
            newest.update(own[-last:], [x for x in own if not x.is_cut_short][-last:])
        return newest

    def _extremes(self, clips: list[Held]) -> set[Held]:
        """The best and the worst. NaN is worst, and of equal ones the older stays."""
        keep, ranks, extremes = self._keep, {}, set()
        stretches: dict[int, list[Held]] = collections.defaultdict(list)
        for held in clips if keep.best or keep.worst else ():
            score = self._score(held)
            if score is not None and (self._is_whole(held) or not self._has_whole):
                ranks[held] = (1, score) if score == score else (0, 0)
                stretches[held.clip.step // keep.per if keep.per else 0].append(held)
        for stretch in stretches.values():
            # A requested clip may be among them, but displaces none.
            for rivals in stretch, [x for x in stretch if not x.is_requested]:
                extremes.update(heapq.nlargest(keep.best or 0, rivals, key=ranks.__getitem__))
                extremes.update(heapq.nsmallest(keep.worst or 0, rivals, key=ranks.__getitem__))
        return extremes


def _within(max_bytes: int, clips: list[Held], extremes: set[Held]) -> list[Held]:
    if _bytes_of(clips) <= max_bytes:
        return clips
    newest = {*clips[-1:], *[x for x in clips if is_crash(x.clip)][-1:]}
    room = max_bytes - _bytes_of(newest)
    room = max_bytes if room < 0 else room  # no deleting would make room for those
    staying_models = {model for held in newest for model in held.models}

    def turn(held: Held) -> tuple[int, bool]:
        """One that is too large by itself must go anyway, so no better clip goes for it."""
        fits = _bytes_of([held], staying_models) <= room
        if held in extremes:
            return _EXTREME, fits
        if not fits:
            return _ORDINARY, fits
        if is_crash(held.clip):
            return _CRASH, fits
        if held.is_requested:
            return _REQUESTED, fits
        return _PINNED if held.is_pinned else _ORDINARY, fits

    others, leaving = [x for x in clips if x not in newest], set()
    excess = _bytes_of(others, staying_models) - room
    users = collections.Counter(model for held in clips for model in held.models)
    for held in sorted(others, key=turn):
        if excess <= 0:
            break
        leaving.add(held)
        users.subtract(held.models.keys())
        excess -= held.size + sum(size for model, size in held.models.items() if not users[model])
    return [x for x in clips if x not in leaving]


def _bytes_of(clips: Collection[Held], counted_models: Collection[Path] = ()) -> int:
    models = {model: size for held in clips for model, size in held.models.items()}
    own = (size for model, size in models.items() if model not in counted_models)
    return sum(held.size for held in clips) + sum(own)
