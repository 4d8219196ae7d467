"""Success rates, which count each episode once. `static/rates.js` has the same rules."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torchrec_video.gallery.catalog import Entry
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.sidecar import Sidecar


class Rate(NamedTuple):
    """Counts of episodes. An undecided one has neither succeeded nor ended in any of its clips."""

    successes: int
    decided: int
    undecided: int

    def __str__(self) -> str:
        if not self.decided:
            return f"unknown ({_episodes(self.undecided)} undecided)"
        percent = math.floor(1000 * self.successes / self.decided + 0.5) / 10  # as in JavaScript
        more = f", and {self.undecided:,} undecided" if self.undecided else ""
        return f"{percent:g}% ({self.successes:,} of {_episodes(self.decided)}{more})"


@dataclass
class _Episode:
    """What its clips so far show of one episode."""

    first: Clip
    has_succeeded: bool = False
    final_length: float | None = None  # if it has ended
    lengths: dict[Hashable, float] = field(default_factory=dict)  # reached by each view

    def add(self, sidecar: Sidecar) -> None:
        clip = sidecar.clip
        self.lengths[_view(sidecar)] = _length(clip)
        if not sidecar.writing:
            self.has_succeeded |= bool(clip.success)
            if clip.terminated or clip.truncated:
                self.final_length = _length(clip)

    def goes_on_in(self, sidecar: Sidecar) -> bool:
        """For the next clip of its env, with no id. A restarted job repeats the numbers."""
        clip = sidecar.clip
        if (clip.episode, clip.seed) != (self.first.episode, self.first.seed):
            return False
        if self.final_length is not None and _length(clip) > self.final_length:
            return False
        return _length(clip) > self.lengths.get(_view(sidecar), -1)


def rates_of(entries: Sequence[Entry]) -> dict[str, Rate]:
    """By run, or by run and tag where several recorders have results: they may share an env."""
    by_recorder: dict[tuple[str, str], list[Sidecar]] = collections.defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.sidecar.created_ns, entry.file)):
        sidecar = entry.sidecar
        is_open_episode = sidecar.writing and sidecar.clip.episode is not None
        if sidecar.clip.success is not None or is_open_episode:
            by_recorder[entry.run, sidecar.base_tag or ""].append(sidecar)
    rated = [key for key, own in by_recorder.items() if any(map(_has_result, own))]
    recorders = collections.Counter(run for run, _ in rated)
    rates = {}
    for run, tag in sorted(rated):
        name = f"{run} [{tag}]" if recorders[run] > 1 else run
        rates[name] = _rate(_episodes_in(by_recorder[run, tag]))
    return rates


def _episodes_in(sidecars: Iterable[Sidecar]) -> list[_Episode]:
    episodes = []
    newest: dict[Hashable, _Episode] = {}  # by its id, or else by its env
    for sidecar in sidecars:
        key = sidecar.episode_id or (sidecar.rank, sidecar.worker, sidecar.clip.env or 0)
        if key not in newest or not (sidecar.episode_id or newest[key].goes_on_in(sidecar)):
            newest[key] = _Episode(sidecar.clip)
            episodes.append(newest[key])
        newest[key].add(sidecar)
    return episodes


def _rate(episodes: Sequence[_Episode]) -> Rate:
    successes = sum(episode.has_succeeded for episode in episodes)
    decided = sum(x.has_succeeded or x.final_length is not None for x in episodes)
    return Rate(successes, decided, len(episodes) - decided)


def _has_result(sidecar: Sidecar) -> bool:
    return sidecar.clip.success is not None


def _view(sidecar: Sidecar) -> Hashable:
    """Within one episode, the clips of one view follow each other."""
    clip = sidecar.clip
    return clip.camera, clip.event, sidecar.requested


def _length(clip: Clip) -> float:
    """An open clip does not say how far it has come."""
    return math.inf if clip.episode_length is None else clip.episode_length


def _episodes(count: int) -> str:
    return f"{count:,} episode{'s' * (count != 1)}"
