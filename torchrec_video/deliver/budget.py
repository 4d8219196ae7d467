"""Which of one folder's clips a `Keep` holds."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from torchrec_video.deliver.held import Held
from torchrec_video.deliver.places import Places
from torchrec_video.deliver.protocol import size_of_model
from torchrec_video.deliver.ranking import Ranking
from torchrec_video.deliver.retention import Keep
from torchrec_video.stored.clip import is_crash

_ORDINARY, _REQUESTED, _EXTREME, _CRASH = range(4)
_UNCHANGED_LOOKS = 16  # at undrawn clips, for each new clip
_OLDEST = operator.attrgetter("number")


class Budget:
    """For the delivering thread. It only decides: the caller deletes.

    A new clip costs the same however many are held, so nothing here looks at them all.
    """

    def __init__(self, keep: Keep, earlier: Iterable[Held] = ()) -> None:
        self._keep = keep
        self._places = Places(keep)
        self._doubtful: set[Held] = set()  # they may have no place, or only a pin
        self._kinds: dict[Held, int] = {}  # of all that are held, oldest first
        self._of_kind: list[Ranking[Held]] = [Ranking(_OLDEST) for _ in range(_CRASH + 1)]
        self._largest: Ranking[Held] = Ranking(lambda held: (-_bytes_of([held]), held.number))
        self._bytes = 0  # of the clips and their models
        self._models: dict[Path, int] = {}  # their sizes
        self._users: collections.Counter[Path] = collections.Counter()  # of each model
        self._undrawn: collections.OrderedDict[Held, None] = collections.OrderedDict()
        self._of_cause: dict[tuple[str, str | None], dict[Held, None]] = {}  # oldest first
        for held in earlier:
            self._insert(held)

    def add(self, new: Held) -> list[Held]:
        """Returns the clips that must go, which may include the new one."""
        self._insert(new)
        return self._trim()

    def review(self, is_last: bool) -> list[Held]:
        """Likewise, as clips of states grow and lose their pins."""
        for held in [x for x in self._undrawn if is_last or x.is_pinned]:
            self._measure(held)
        return self._trim()

    def uses(self, model: Path) -> bool:
        return model in self._models

    def turns_down(self, new: Held) -> bool:
        """Whether the counts leave no place for it."""
        return not self._places.has_place(new)

    def warning(self) -> str | None:
        """For the end of a run in which nothing could be ranked."""
        if self._places.has_whole or not (self._keep.best or self._keep.worst):
            return None
        return (
            f"Keep found no whole episode with a {self._keep.by!r} to rank, so it went by the "
            "numbers so far, where clips had any. If episodes do not end here, use Keep(last=), "
            "or rank by= an entry of info with a video_length."
        )

    def _trim(self) -> list[Held]:
        placeless = [held for held in self._doubtful if not self._places.has_place(held)]
        leaving = [held for held in placeless if not held.is_pinned]
        self._doubtful = set(placeless)
        for held in leaving:
            self._remove(held)
        if isinstance(self._keep.max_bytes, int):
            self._measure_some()
            for held in self._over(self._keep.max_bytes):
                self._remove(held)
                leaving.append(held)
        return leaving

    def _insert(self, new: Held) -> None:
        for held in [*self._places.add(new), new]:
            self._doubtful.add(held)
            self._sort_in(held)
        self._largest.add(new)
        if new.clip.event:
            self._of_cause.setdefault((new.clip.event, new.clip.cause), {})[new] = None
        self._bytes += _bytes_of([new], self._models)
        for model, size in new.models.items():
            self._models.setdefault(model, size)
        self._users.update(new.models.keys())
        if new.states and self._keep.max_bytes:
            self._undrawn[new] = None

    def _remove(self, old: Held) -> None:
        self._of_kind[self._kinds.pop(old)].remove(old)
        for held in self._places.remove(old):
            self._sort_in(held)
        if old.clip.event:
            del self._of_cause[old.clip.event, old.clip.cause][old]
        self._doubtful.discard(old)
        self._undrawn.pop(old, None)
        self._largest.remove(old)
        self._bytes -= old.size
        for model in old.models:
            self._users[model] -= 1
            if not self._users[model]:
                del self._users[model]
                self._bytes -= self._models.pop(model)

    def _sort_in(self, held: Held) -> None:
        if self._places.is_extreme(held):
            kind = _EXTREME
        elif is_crash(held.clip):
            kind = _CRASH
        else:
            kind = _REQUESTED if held.is_requested else _ORDINARY
        if held in self._kinds:
            self._of_kind[self._kinds[held]].remove(held)
        self._kinds[held] = kind
        self._of_kind[kind].add(held)

    def _measure_some(self) -> None:
        """Another process may have drawn any of them, so they take turns."""
        looks = min(_UNCHANGED_LOOKS, len(self._undrawn))
        while looks and self._undrawn:
            held = next(iter(self._undrawn))
            self._measure(held)
            if held in self._undrawn:
                self._undrawn.move_to_end(held)
                looks -= 1

    def _measure(self, held: Held) -> None:
        assert held.states is not None
        growth = held.states.size() - held.size
        if growth:
            self._largest.remove(held)
            held.size += growth
            self._bytes += growth
            self._largest.add(held)
            for model in held.models:  # which may have got its scene
                size = size_of_model(model)
                self._bytes, self._models[model] = self._bytes + size - self._models[model], size
        if growth > 0 and held.states.has_all_files():
            del self._undrawn[held]

    def _over(self, max_bytes: int) -> list[Held]:
        """The clips that must go for their size."""
        if self._bytes <= max_bytes:
            return []
        newest = {next(reversed(self._kinds)), *self._of_kind[_CRASH].last()}
        room = max_bytes - _bytes_of(newest)
        room = max_bytes if room < 0 else room  # no deleting would make room for those
        excess = self._bytes - _bytes_of(newest) - room
        leaving: dict[Held, None] = {}
        leaving_users: collections.Counter[Path] = collections.Counter()
        staying_models = [model for held in newest for model in held.models]
        for held in self._in_order_of_leaving(room, staying_models):
            if excess <= 0:
                break
            if held in newest or held in leaving:
                continue
            leaving[held] = None
            leaving_users.update(held.models.keys())
            freed = [model for model in held.models if leaving_users[model] == self._users[model]]
            excess -= held.size + sum(self._models[model] for model in freed)
        return list(leaving)

    def _in_order_of_leaving(self, room: int, staying_models: list[Path]) -> Iterator[Held]:
        """One that is too large by itself must go anyway, so no better clip goes for it.

        A clip may come more than once.
        """
        large = itertools.takewhile(lambda held: _bytes_of([held]) > room, self._largest)
        too_large = sorted((x for x in large if _bytes_of([x], staying_models) > room), key=_OLDEST)
        yield from (held for held in too_large if self._kinds[held] != _EXTREME)
        last = {next(reversed(own)) for own in self._of_cause.values() if own}
        ordinary = self._of_kind[_ORDINARY]
        yield from (held for held in ordinary if not (held.is_pinned or held in last))
        yield from (held for held in ordinary if held not in last)
        yield from self._of_kind[_REQUESTED]
        yield from too_large
        yield from (held for held in self._of_kind[_EXTREME] if held not in last)
        yield from (held for held in sorted(last, key=_OLDEST) if self._kinds[held] != _CRASH)
        yield from self._of_kind[_CRASH]


def _bytes_of(clips: Collection[Held], counted_models: Collection[Path] = ()) -> int:
    models = {model: size for held in clips for model, size in held.models.items()}
    own = (size for model, size in models.items() if model not in counted_models)
    return sum(held.size for held in clips) + sum(own)
