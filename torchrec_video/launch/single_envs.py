"""Choosing which to follow of the single envs that take turns, in one process or in workers."""

from __future__ import annotations

import time

from torchrec_video.launch import job
from torchrec_video.launch.board import board, is_worker

_MAX_FOLLOWED = 2  # a training and an evaluation
# For so long, an env in a worker watches whether a followed env steps beside it.
_WATCHED_STEPS, _WATCHED_SECONDS = 10, 0.2


class Candidate:
    """A single env that is not followed so far."""

    def __init__(self) -> None:
        self._takes_turns_with: set[int] = set()  # slots of the board
        self._seen: list[int] = []  # the followed envs' steps, as of its last
        self._waits_a_step = False
        self._steps, self._watches_until = 0, 0.0

    def take_slot(self, is_after_reset: bool) -> int | None:
        """Return a slot of the board if the env is to be followed from this step on."""
        if self._takes_turns_with and not is_after_reset:
            return None
        shared = board()
        with shared.locked():
            followed = shared.single_envs()
            self._takes_turns_with.intersection_update(followed)
            steps = [shared.steps[slot] for slot in followed]
            is_first_look, is_next_step = not self._seen, self._waits_a_step or not is_after_reset
            has_moved = not is_first_look and is_next_step and steps != self._seen
            self._seen = steps
            # An env with one step may be the one before it in turn, or have been only tried out.
            self._waits_a_step = is_first_look and 1 in steps
            if self._waits_a_step:
                return None
            if 0 in steps or has_moved or sum(count > 1 for count in steps) >= _MAX_FOLLOWED:
                self._takes_turns_with.update(followed)
            if self._takes_turns_with:
                job.say_once("follows one of the single envs that take turns, in each rank.")
                return None
            if followed and is_worker() and self._goes_on_watching():
                return None
            return shared.take(is_single=True)

    def _goes_on_watching(self) -> bool:
        self._steps += 1
        self._watches_until = self._watches_until or time.monotonic() + _WATCHED_SECONDS
        return self._steps <= _WATCHED_STEPS or time.monotonic() < self._watches_until
