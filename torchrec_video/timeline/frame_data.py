"""Putting the entries of `data=` on their frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from torchrec_video.compose.overlays.entries import FrameValues
from torchrec_video.encode.numbers import Saved
from torchrec_video.stored.record import BEFORE_FRAME
from torchrec_video.timeline.placing import Placed
from torchrec_video.timeline.restarts import Mask

_REWARD = Saved("reward")


class FrameData:
    """Holds the numbers that are saved with the pictures that some envs show now.

    It changes no array in place.
    """

    def __init__(self) -> None:
        self.shown: FrameValues = {}

    def step(
        self,
        entries: Sequence[Placed],
        reward: np.ndarray | None,
        moved: Mask | None,
        seen_frames: Iterable[tuple[FrameValues, Mask]],
    ) -> None:
        """Take in a step of the `moved` envs, or with `None` of all.

        What the policy wrote goes on the `seen_frames`, each for the envs whose policy saw it.
        """
        for frame, saw in seen_frames:
            for entry in entries:
                if entry.from_policy:
                    _put(frame, entry, saw)
        self._replace(entries, moved)
        for entry in entries:
            if entry.from_policy and isinstance(entry.key, Saved):
                _put(self.shown, entry._replace(key=Saved(BEFORE_FRAME + entry.key.name)), moved)
        if reward is not None:
            if moved is not None:
                reward = _zero_outside(moved, reward)
            self.shown[_REWARD] = reward

    def restart(self, entries: Sequence[Placed], restarted: Mask) -> None:
        """Take in the entries with which these envs begin an episode."""
        reward = self.shown.get(_REWARD)
        self._replace(entries, restarted)
        if reward is not None:
            self.shown[_REWARD] = _zero_outside(~restarted, reward)

    def _replace(self, entries: Sequence[Placed], envs: Mask | None) -> None:
        """Give these envs the new results, and a gap in every other entry. `None` is all envs."""
        old = self.shown
        self.shown = {}
        if envs is not None:
            for key, array in old.items():
                if not key.is_presence and key != _REWARD:
                    presence = Saved(key.name, is_presence=True)
                    self.shown[key] = array
                    self.shown[presence] = old.get(presence, True) & ~envs
        for entry in entries:
            if not entry.from_policy:
                _put(self.shown, entry, envs)


def where_rows(mask: Mask, new: np.ndarray | float, old: np.ndarray) -> np.ndarray:
    """Return the rows of `new` for the envs of the mask, and those of `old` for the others."""
    return np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)


def _zero_outside(mask: Mask, array: np.ndarray) -> np.ndarray:
    return where_rows(mask, array, np.zeros_like(array))


def _put(values: FrameValues, entry: Placed, envs: Mask | None) -> None:
    """Give the entry to those of these envs that have it. `None` is all envs."""
    key, array = entry.key, entry.array
    assert isinstance(key, Saved)
    if envs is None:
        envs = entry.present
    elif entry.present is not None:
        envs = envs & entry.present
    presence = Saved(key.name, is_presence=True)
    if envs is None or envs.all():
        values[key] = array
        values.pop(presence, None)
    elif key in values:
        values[key] = where_rows(envs, array, values[key])
        values[presence] = envs | values.get(presence, True)
    else:
        values[key] = array
        values[presence] = envs
