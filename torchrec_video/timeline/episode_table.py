"""The table of episodes, with the samples of events and of ordinary steps that rates come from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from torchrec_video.steps.factors import FactorGroup
from torchrec_video.stored.episodes import EPISODE_STEP, Factor, Table, TableRows, Tables, joined
from torchrec_video.stored.rate import Rate
from torchrec_video.timeline.samples import Sample

WHOLE_EPISODES = 20_000
_SAMPLED_EPISODES = 40_000
_SAMPLED_EVENTS = 60_000
_SAMPLED_STEPS = 100_000
_REMEMBERED_EPISODES = 2**16  # further clips of an episode come soon after its first


class EpisodeTable:
    """Holds a recording's samples. It outlasts an env.

    Attributes:
        events: Its rows' column "event" numbers the `event_names`.
        groups: Gives the factors of the env that is followed now.
        success: The rate of the episodes that got a clip.
        rated: How their ids begin.
    """

    def __init__(self, make_id: Callable[[], str]) -> None:
        self._make_id = make_id
        self._id = ""
        self.begin_anew()
        self.event_names: list[str] = []
        self.groups: Callable[[], Sequence[FactorGroup]] = tuple
        self.rated: set[str] = set()
        self._earlier_factors: dict[str, Factor] = {}
        self._codes: dict[str, dict[str, int]] = {}  # for each factor of text
        self._newest_rated: dict[
            str, Rate
        ] = {}  # the newest episodes that got a clip, by their ids

    @property
    def id(self) -> str:
        """The ID in its files' names. It is made late, as the rank may not be known at first."""
        self._id = self._id or self._make_id()
        return self._id

    def begin_anew(self) -> None:
        """Leave the rows so far to the file that has them, and go on under another ID."""
        self._id = ""
        self.episodes = Sample(_SAMPLED_EPISODES, "stratum", WHOLE_EPISODES)
        self.events = Sample(_SAMPLED_EVENTS, "event")
        self.steps = Sample(_SAMPLED_STEPS)
        self.success = Rate()

    def follow(self, groups: Callable[[], Sequence[FactorGroup]]) -> None:
        """Go on with the factors of another env."""
        self._earlier_factors = {factor.name: factor for factor in self.factors()}
        self.groups = groups

    def recoded(self, factor: Factor, codes: np.ndarray) -> np.ndarray:
        """Return a column of text with the table's own codes, which hold for every env."""
        known = self._codes.setdefault(factor.name, {})
        own = [known.setdefault(text, len(known)) for text in factor.texts]
        return np.array([*own, np.nan], np.float32)[np.nan_to_num(codes, nan=-1).astype(int)]

    def factors(self) -> list[Factor]:
        """Describe the factors as they are now."""
        factors = {EPISODE_STEP: Factor(EPISODE_STEP, "whole")} | self._earlier_factors
        for group in self.groups():
            factors |= {
                x.name: x._replace(texts=tuple(self._codes.get(x.name, ()))) for x in group.factors
            }
        return list(factors.values())

    def number_of(self, event_name: str) -> int:
        if event_name not in self.event_names:
            self.event_names = [*self.event_names, event_name]
        return self.event_names.index(event_name)

    def note_clip(self, episode_id: str, has_succeeded: bool, has_ended: bool) -> None:
        """Count a clip's episode for the success rate, in place of what its earlier clips said."""
        self.rated.add(episode_id.partition("-")[0])
        old = self._newest_rated.pop(episode_id, Rate())
        has_succeeded = has_succeeded or bool(old.successes)
        is_decided = has_succeeded or has_ended or bool(old.decided)
        new = self._newest_rated[episode_id] = Rate(
            int(has_succeeded), int(is_decided), int(not is_decided)
        )
        self.success = self.success.plus(old, -1).plus(new)
        if len(self._newest_rated) > _REMEMBERED_EPISODES:
            del self._newest_rated[next(iter(self._newest_rated))]

    def take_rows(self) -> TableRows:
        """Return the rows to save, and count them as saved."""
        samples = self.episodes, self.events, self.steps
        return TableRows(
            new=functools.partial(_tables, [sample.take_unsaved() for sample in samples]),
            all=functools.partial(_tables, [sample.pieces() for sample in samples]),
            thinnings=sum(sample.thinnings for sample in samples),
        )


def _tables(pieces: Sequence[Sequence[Table]]) -> Tables:
    return Tables(*map(joined, pieces))
