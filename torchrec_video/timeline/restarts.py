"""Working out which envs begin an episode on a step, for each kind of `Restarts`.

The rules are here twice: for one step on the flags' own device, and for a block on the host.
`tests/test_blocks.py` checks that they agree.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torchrec_video.steps.masks import any_of, as_mask, both, if_any
from torchrec_video.steps.step import Columns, RestartMasks, Restarts
from torchrec_video.threads.host_copy import Column, HostCopy

Mask = np.ndarray
NO_RESTARTS = RestartMasks()


class StepRestarts:
    """Gives the masks of one step after another, without waiting for their device."""

    def __init__(self, on_wrong_guess: Callable[[], None] | None = None) -> None:
        """Begin with no ended env. With `on_wrong_guess`, steps are checked against their kind."""
        self._on_wrong_guess = on_wrong_guess
        self._ended: Column | None = None  # on the last step, and not restarted since
        self._read_ended: Callable[[], Mask] | None = None  # in its place, after a block
        self._checks: collections.deque[HostCopy] = collections.deque()

    def masks(self, restarts: Restarts, columns: Columns) -> RestartMasks:
        """Take in a step, and return its masks."""
        ended = None
        if restarts is not Restarts.WHEN_TOLD or self._on_wrong_guess:
            ended = any_of(columns.ends)
        if ended is not None and columns.moved is not None:
            ended = if_any(both(ended, columns.moved))
        earlier, self._ended = self._ended, ended
        read_ended, self._read_ended = self._read_ended, None

        if restarts is Restarts.WHEN_TOLD:
            if earlier is not None:  # an env that is stepped on stays ended
                self._expect_none(earlier, earlier if ended is None else ~ended)
            return NO_RESTARTS
        if restarts is Restarts.NEXT_STEP:
            if read_ended:
                earlier = if_any(read_ended())
            if earlier is not None:  # a step that only resets has no reward and no flag
                self._expect_none(earlier, columns.reward, ended)
            return RestartMasks(first=earlier)
        if restarts is Restarts.AS_MARKED:
            first = if_any(as_mask(columns.first))
            if first is None or ended is None:
                return RestartMasks(first=first)
            self._ended = if_any(both(ended, ~first))
            restarted = if_any(both(first, ended))
            return RestartMasks(first, within_step=restarted, withheld=restarted)
        self._ended = None
        if restarts is Restarts.SAME_STEP_WITH_ENDS:
            return RestartMasks(within_step=ended)
        return RestartMasks(within_step=ended, withheld=ended)

    def note_reset(self, mask: Column | None) -> None:
        """Take in a reset of these envs, or with `None` of all."""
        if mask is None:
            self._ended = self._read_ended = None
        elif self._ended is not None:
            self._ended = if_any(both(self._ended, ~mask))

    def note_block(self, read_ended: Callable[[], Mask]) -> None:
        """Take in steps that went into a block, so that only the host knows who has ended."""
        self._ended, self._read_ended = None, read_ended

    def _expect_none(self, envs: Column, *columns: Column | None) -> None:
        """Check that each column is zero for these envs, once they have reached the host."""
        if self._on_wrong_guess is None:
            return
        self._checks.append(HostCopy({"envs": envs} | dict(enumerate(columns))))
        while self._checks and self._checks[0].has_arrived():
            arrived = dict(self._checks.popleft().get())
            mask = arrived.pop("envs")
            if any(column[mask].any() for column in arrived.values()):
                self._on_wrong_guess()


def restarted_in_place_of_step(first: Mask | None, outcome: np.ndarray | None) -> Mask | None:
    """Return those of a step's `first` envs that did not end on it, and so took no step."""
    if first is not None and outcome is not None:
        first = first & (outcome == 0)
    return if_any(first)


def restarted_within_step(first: Mask | None, has_ended: Mask) -> Mask:
    """Return those of the ended envs that a step with these `first` ones has restarted."""
    return has_ended if first is None else has_ended & first


class BlockRestarts(NamedTuple):
    """The masks of a block's steps, each as `[steps, envs]`."""

    first: Mask | None  # the picture opens an episode. It is `None` if the loop never says so
    moved: Mask  # the step counts for the env, which had not ended and does not just start anew
    restarted: Mask  # the env begins an episode, in place of the step or right after it
    follow_ends: bool  # all envs moved on all steps, and just those that ended were restarted


def block_restarts(
    restarts: Restarts, ended: Mask, first: Mask | None, was_over: Mask, just_ended: Mask
) -> BlockRestarts:
    """Work out the masks of many steps.

    Args:
        restarts: Of all of them.
        ended: Where a flag says that an episode is over.
        first: As the loop marked them.
        was_over: The envs that had ended before the first step.
        just_ended: Those of them that ended on the step before it.
    """
    is_within_step = restarts.is_within_step
    if is_within_step and not was_over.any() and (first is None or np.array_equal(first, ended)):
        return BlockRestarts(first, np.broadcast_to(True, ended.shape), ended, follow_ends=True)

    moved, restarted = np.ones_like(ended), np.zeros_like(ended)
    if restarts is Restarts.NEXT_STEP:
        first = np.zeros_like(ended)
    masks = BlockRestarts(first, moved, restarted, follow_ends=False)
    if not (was_over.any() or ended.any() or (first is not None and first.any())):
        return masks
    # An env that has ended stands still until it is restarted, so this goes step by step.
    is_over = was_over
    for step, ends_now in enumerate(ended):
        if first is None:
            moved[step] = ~is_over
            if is_within_step:
                restarted[step] = is_over | ends_now
        else:
            if restarts is Restarts.NEXT_STEP:
                first[step] = just_ended & is_over
            in_place_of_step = first[step] & ~ends_now
            moved[step] = ~(is_over | in_place_of_step)
            restarted[step] = first[step] if is_within_step else in_place_of_step
        is_over = (is_over | ends_now) & ~restarted[step]
        just_ended = ends_now
    return masks


def contradicts_guess(
    restarts: Restarts, ended: Mask, first: Mask | None, reward: np.ndarray | None, just_ended: Mask
) -> bool:
    """Say whether a block's steps do not fit the `Restarts` that were guessed for them."""
    if restarts is Restarts.NEXT_STEP:
        return bool(ended[first].any() or (reward is not None and reward[first].any()))
    if restarts is Restarts.WHEN_TOLD:
        return bool((np.vstack([just_ended, ended[:-1]]) & ~ended).any())
    return False
