"""Telling an evaluation from the training, by which env steps while the other stands still."""

from __future__ import annotations

import time

from torchrec_video.launch.board import Board, board, is_worker

# An early evaluation may take so many times the training's steps, within so many seconds.
_EVALUATIONS_FACTOR, _EVALUATIONS_SECONDS = 4, 10.0


class Role:
    """Counts one env's steps, and says what they are for.

    The training is the open env with the most steps so far. An evaluation can be longer than all
    training before it, but it begins with a reset. So an env that goes on without one after an
    evaluation claims to be the training, as does the second training of a script.

    Attributes:
        is_evaluating: Whether this env steps while the training stands still.
        evaluations: How many it has begun.
        has_resumed: Whether its newest step is the first since another env took several.
    """

    def __init__(self, envs: int, slot: int | None = None) -> None:
        """Follow a batch of so many envs, or a single env that has its `slot` already."""
        self._board, self._envs = board(), envs
        # Workers' batches, such as a collector's, run side by side at their own pace.
        self._is_alone_in_worker = slot is None and is_worker()
        if slot is None:
            with self._board.locked():
                slot = self._board.take(is_single=False)
        if slot is None:
            self._board = Board(None)
            slot = self._board.take(is_single=False) or 0
        self._slot = slot
        self._rivals: set[int] = set()  # the slots that have been open beside it
        self._seen = [0] * len(self._board.steps)  # all steps, as of this env's last
        self._others = -1  # their sum, without this env's
        self._training_moved = 1  # before this env's last step
        self._training = self._find_training()
        self.is_evaluating = self._board.steps[self._training] > 1
        self.evaluations = 0
        self.has_resumed = False
        self._evaluates_since = time.monotonic()

    @property
    def steps(self) -> int:
        """This env's, with those of the job's earlier runs."""
        return self._steps_of(self._slot)

    def go_on_from(self, steps: int) -> None:
        self._board.first_steps[self._slot] = steps

    def trainings_step(self) -> int:
        """Return the steps of the training that it evaluates, or else its own."""
        return self._steps_of(self._training if self.is_evaluating else self._slot)

    def is_training(self) -> bool:
        return self._find_training() == self._slot

    def note_rivals(self) -> None:
        """Remember the open envs, as one is about to be closed."""
        self._rivals.update(self._board.open_slots(self._is_alone_in_worker))
        self._rivals.discard(self._slot)

    def before_step(self, is_after_reset: bool) -> bool:
        """Decide what the coming step is for. Say whether that may have changed."""
        steps, slot = self._board.steps, self._slot
        others = sum(steps) - steps[slot]
        self.has_resumed = False
        if others != self._others or self._takes_over():
            self._others = others
            self._decide(is_after_reset)
            return True
        self._training_moved = 0
        return False

    def count_step(self) -> None:
        self._board.steps[self._slot] += 1
        self._board.weights[self._slot] += self._envs

    def close(self) -> None:
        self._board.free(self._slot)

    def _decide(self, is_after_reset: bool) -> None:
        steps, slot = self._board.steps.tolist(), self._slot
        moved = [now - seen for now, seen in zip(steps, self._seen, strict=True)]
        self._seen = steps
        if self._has_outlived_the_training():
            self._rivals.discard(self._training)
        self.note_rivals()
        self.has_resumed = steps[slot] > 0 and any(moved[rival] > 1 for rival in self._rivals)
        is_undisturbed = self._training == slot or not moved[self._training]
        goes_on = self.has_resumed and is_undisturbed and not is_after_reset
        if goes_on or (self._board.claims[self._training] and self._takes_over()):
            self._board.claims[slot] = max(self._board.claims) + 1
        self._training = self._heaviest()
        before, self._training_moved = self._training_moved, moved[self._training]
        if self._training == slot or before == self._training_moved == 1:  # they step in turn
            self.is_evaluating = False
        elif self._training_moved > 1:
            self.is_evaluating = True
            self.evaluations, self._evaluates_since = self.evaluations + 1, time.monotonic()

    def _takes_over(self) -> bool:
        """Say whether it has gone on for too long to be an evaluation."""
        if not self.is_evaluating:
            return False
        own, trainings = self._board.weights[self._slot], self._board.weights[self._training]
        is_long = time.monotonic() > self._evaluates_since + _EVALUATIONS_SECONDS
        is_far_ahead = own > trainings * _EVALUATIONS_FACTOR
        if self._board.claims[self._training]:
            return (is_long and is_far_ahead) or self._has_outlived_the_training()
        return is_far_ahead or (is_long and own > trainings) or self._has_outlived_the_training()

    def _has_outlived_the_training(self) -> bool:
        """Say whether the training was closed in the middle of this env's first evaluation."""
        has_begun = self.is_evaluating and self.evaluations == 1
        return has_begun and self._board.is_free(self._training)

    def _find_training(self) -> int:
        self.note_rivals()
        return self._heaviest()

    def _heaviest(self) -> int:
        claims, weights = self._board.claims, self._board.weights
        return max([self._slot, *self._rivals], key=lambda slot: (claims[slot], weights[slot]))

    def _steps_of(self, slot: int) -> int:
        return self._board.first_steps[slot] + self._board.steps[slot]
