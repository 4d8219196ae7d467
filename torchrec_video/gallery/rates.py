"""Success rates, which count each episode once. `static/rates.js` has the same rules."""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchrec_video.gallery.catalog import Entry, run_of
from torchrec_video.stored.clip import Clip
from torchrec_video.stored.episodes import Header
from torchrec_video.stored.rate import Rate, RecorderRate
from torchrec_video.stored.sidecar import Sidecar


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


def rates_of(
    entries: Sequence[Entry], headers: Mapping[str, Mapping[Path, Header]]
) -> list[RecorderRate]:
    """Return the rates of the episodes that got a clip.

    A table's header has them, also for clips that are gone. Only the other `entries` are counted.
    """
    rates: dict[tuple[str, str], Rate] = collections.defaultdict(Rate)
    counted: set[tuple[str, str]] = set()  # a run, and how the ids of some of its episodes begin
    for recorder, own in headers.items():
        for header in own.values():
            if header.success and any(header.success):
                run = run_of(recorder, header.tag)
                rates[run, header.tag] = rates[run, header.tag].plus(header.success)
                counted |= {(run, beginning) for beginning in header.rated}

    by_recorder: dict[tuple[str, str], list[Sidecar]] = collections.defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (entry.sidecar.created_ns, entry.file)):
        sidecar = entry.sidecar
        if (entry.run, (sidecar.episode_id or "").partition("-")[0]) in counted:
            continue
        is_open_episode = sidecar.writing and sidecar.clip.episode is not None
        if sidecar.clip.success is not None or is_open_episode:
            by_recorder[entry.run, sidecar.base_tag or ""].append(sidecar)
    for key, sidecars in by_recorder.items():
        if key in rates or any(map(_has_result, sidecars)):
            rates[key] = rates[key].plus(_rate(_episodes_in(sidecars)))
    return [RecorderRate(*key, rate) for key, rate in sorted(rates.items())]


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
