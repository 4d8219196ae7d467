"""Counting a block's steps with NumPy, up to the first that needs the rules for a single row."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from torchrec_video.steps.step import Ends, Restarts
from torchrec_video.stored.record import TERMINATED
from torchrec_video.threads.host_copy import HostCopy
from torchrec_video.timeline.blocks.block import Block
from torchrec_video.timeline.counts import Tally
from torchrec_video.timeline.events import Cause
from torchrec_video.timeline.restarts import (
    block_restarts,
    contradicts_guess,
    restarted_within_step,
)
from torchrec_video.timeline.row import Episodes, Mask, OfReset, Row, outcomes
from torchrec_video.timeline.span import Ended, Restarted, Span, factor_columns


class Steps:
    """The next unread steps of a block. Columns and masks are `[steps, envs, ...]`.

    Attributes:
        ended: A flag says that the env's episode is over.
        first: The picture opens an episode, or `None` if the loop never says so.
        moved: The step counts for the env, which had not ended and does not just start anew.
        restarted: The env begins an episode, in place of the step or right after it.
        restart_as_they_end: Whether all envs moved on all steps, and each end was a restart.
    """

    def __init__(self, block: Block, count: int, before: Episodes, awaiting_reset: Mask) -> None:
        start, each = block.steps_read, block.rows_a_step
        self.count = count
        self.before = before
        self.restarts = block.restarts
        self.columns = {name: x[start : start + count] for name, x in block.get().items()}
        self.rows = block.rows[start * each : (start + count) * each]
        self.last_row = self.rows[-each]  # of the last step
        self._rows_a_step = each
        self._awaiting_reset = awaiting_reset
        flags = [self.columns[name] for name in Ends._fields if name in self.columns]
        shape = count, len(before.number)
        self.ended: Mask = functools.reduce(operator.or_, flags) if flags else np.zeros(shape, bool)
        self.first, self.moved, self.restarted, self.restart_as_they_end = block_restarts(
            self.restarts,
            self.ended,
            self.columns.get("first"),
            before.outcome != 0,
            awaiting_reset,
        )

    def episodes_ended(self, count: int) -> int:
        """Count the episodes that end in the first `count` steps."""
        ended = self.ended[:count]
        if not self.restart_as_they_end:
            ended = ended & self.moved[:count]
        return int(np.count_nonzero(ended))

    def go_on_after_terminated(self) -> bool:
        """Say whether an env was stepped after it had terminated, in a loop with no autoreset."""
        terminated = self.columns.get("terminated")
        has_ended = terminated is not None and terminated[:-1].any()
        return bool(has_ended or (self.before.outcome == TERMINATED).any())

    def contradict_the_guess(self) -> bool:
        reward = self.columns.get("reward")
        return contradicts_guess(
            self.restarts, self.ended, self.first, reward, self._awaiting_reset
        )

    def rows_of(self, step: int) -> list[Row]:
        """Return a step's row and any reset's, with the columns that single rows would have."""
        row, *resets = self.rows[step * self._rows_a_step : (step + 1) * self._rows_a_step]
        columns = {name: column[step] for name, column in self.columns.items()}
        if self.first is not None:
            columns["first"] = self.first[step]
        for reset in resets:
            if self.restarts is not Restarts.SAME_STEP_WITH_ENDS:
                columns["withheld"] = restarted_within_step(columns.get("first"), self.ended[step])
            reset.copy = HostCopy(self.entries_of(reset, step), is_private=True)
        row.copy = HostCopy(columns, is_private=True)
        return [row, *resets]

    def entries_of(self, row: Row, step: int) -> dict[Hashable, np.ndarray]:
        """Return a row's entries. A reset has those of its step, unless it has its own."""
        entries: dict[Hashable, np.ndarray] = {}
        for entry in row.entries:
            column = self.columns.get(entry)
            if row.kind != "step":
                column = self.columns.get(OfReset(entry), column)
            if column is not None:
                entries[entry] = column[step]
        return entries

    def outcomes_at(self, steps: np.ndarray, envs: np.ndarray) -> np.ndarray:
        """Return the outcomes for pairs of a step and an env that has `ended` on it."""
        flags = [self.columns.get(name) for name in Ends._fields]
        found = outcomes(*(None if x is None else x[steps, envs] for x in flags))
        return np.zeros(0, np.int8) if found is None else found


class Quiet(NamedTuple):
    """A number of steps that open no clip, and what the events remember after them."""

    steps: int
    was_true: Mapping[Cause, Mask] = {}
    tally: Tally = Tally()  # of these steps
    risen: Mapping[Cause, Mask] = {}  # where each cause turns true on them, as `[steps, envs]`


class LastEnds(NamedTuple):
    """The envs that ended in a stretch, and the last end of each."""

    envs: np.ndarray
    steps: np.ndarray
    outcome: np.ndarray
    success: Mask


class Stretch:
    """Steps on which no clip opens or ends. Taking it in twice does no harm."""

    copy = None  # it is on the host already
    serial = 0

    def __init__(self, steps: Steps, quiet: Quiet) -> None:
        self.steps = steps
        self.quiet = quiet
        self.count = quiet.steps
        self.rows = steps.rows[: len(steps.rows) // steps.count * self.count]
        self._restarts = _restarts(steps, self.count)
        self.after = _counted(steps, self.count, self._restarts)

    def span(self) -> Span:
        """Return these steps as the table of episodes takes them."""
        steps, count, restarts = self.steps, self.count, self._restarts
        keys = restarts.env * count + restarts.at
        order = np.argsort(keys)
        counted_before = np.concatenate([[0], restarts.is_counted[order].cumsum()])
        return Span(
            first_step=self.rows[0].step,
            steps=count,
            before=steps.before,
            moved=None if steps.restart_as_they_end else steps.moved[:count],
            factors={group: x[:count] for group, x in factor_columns(steps.columns).items()},
            restarted=Restarted(keys[order], counted_before, restarts.totals_before[order]),
        )

    def ended(self, span: Span) -> Ended | None:
        """Return the episodes that end on these steps, if any do."""
        steps, count = self.steps, self.count
        assert span.restarted is not None
        keys = span.restarted.keys
        if not steps.restart_as_they_end:
            ends = np.flatnonzero(steps.ended[:count] & steps.moved[:count])
            at, env = np.divmod(ends, len(steps.before.number))
            keys = np.sort(env * count + at)
        env, at = np.divmod(keys, count)
        if not len(at):
            return None
        last_steps = span.points(at, env)
        began_at = at - last_steps.episode_step
        success = steps.before.success[env] & (began_at <= 0)
        if "success" in steps.columns:
            each = np.arange(count)[:, None]
            in_episode = (each >= began_at) & (each <= at)
            success |= (steps.columns["success"][:count, env] & in_episode).any(0)
        totals = span.totals_at_ends(last_steps, self.after.total)
        return Ended(last_steps, totals, steps.outcomes_at(at, env), success)

    def is_followed_by_everyone(self) -> bool:
        """Say whether no env stands still on the next step."""
        return bool((self.steps.moved[self.count] | self.steps.restarted[self.count]).all())

    def last_ends(self) -> LastEnds:
        """Return how each env that ended did so last."""
        steps, count = self.steps, self.count
        ended = steps.ended[:count] & steps.moved[:count]
        envs = np.flatnonzero(ended.any(0))
        at = count - 1 - ended[::-1, envs].argmax(0)
        success = steps.before.success[envs]
        if "success" in steps.columns:
            so_far = success
            for step in range(count):
                so_far = so_far | (steps.columns["success"][step, envs] & steps.moved[step, envs])
                success = np.where(at == step, so_far, success)
                so_far = so_far & ~steps.restarted[step, envs]
        return LastEnds(envs, at, steps.outcomes_at(at, envs), success)

    def unpack_rows(self, rows: list[Row] | None = None) -> None:
        """Give the rows what reading them one by one would have. Only a clip needs that."""
        steps, count, each = self.steps, self.count, len(self.rows) // self.count
        columns = {name: column[:count] for name, column in steps.columns.items()}
        ended, restarted = steps.ended[:count], steps.restarted[:count]
        first = None if steps.first is None else steps.first[:count]
        opens = None if first is None else first > ended
        fields: dict[str, Any] = {
            "reward": columns.get("reward"),
            "total": columns.get("total"),
            "first": first,
            "success": _each_if_any(columns.get("success")),
            "outcome": _each_if_any(outcomes(*map(columns.get, Ends._fields))),
            "restarted": _each_if_any(opens),
        }
        if not steps.restart_as_they_end:
            fields["moved"] = [None if moved.all() else moved for moved in steps.moved[:count]]
        rows = self.rows if rows is None else rows
        if steps.restarts.is_within_step:
            if steps.restarts is not Restarts.SAME_STEP_WITH_ENDS:
                fields["withheld"] = _each_if_any(restarted_within_step(first, ended))
            resets = _each_if_any(restarted if opens is None else restarted > opens)
            for reset, envs in zip(rows[1::each], resets or (), strict=False):
                reset.restarted = envs
        for name, values in fields.items():
            if values is not None:
                for row, value in zip(rows[::each], values, strict=False):
                    setattr(row, name, value)

    def unpacked_copies(self) -> Iterator[tuple[Row, dict[Hashable, np.ndarray]]]:
        """Yield an unpacked copy of each row with its entries, so the history's are unchanged."""
        rows, each = list(map(copy.copy, self.rows)), len(self.rows) // self.count
        self.unpack_rows(rows)
        for place, row in enumerate(rows):
            yield row, self.steps.entries_of(row, place // each)


def _each_if_any(masks: np.ndarray | None) -> list[np.ndarray | None] | None:
    """Split a column into its steps, with `None` for each step whose mask has no env."""
    if masks is None:
        return None
    each: list[np.ndarray | None] = [None] * len(masks)
    for step in np.flatnonzero(masks.any(1)).tolist():
        each[step] = masks[step]
    return each


class _Restarts(NamedTuple):
    """The restarts on some steps, in the order of those steps, and the returns around them."""

    at: np.ndarray
    env: np.ndarray
    is_counted: Mask  # restarts with no step between them begin only one episode
    totals_before: np.ndarray  # the return that each one set back
    totals: np.ndarray  # each env's running return after the steps


def _restarts(steps: Steps, count: int) -> _Restarts:
    """Find the restarts on the first `count` steps, and add up the rewards between them.

    They are added step by step, as another order would round differently.
    """
    before, moved, restarted = steps.before, steps.moved[:count], steps.restarted[:count]
    at, env = np.divmod(np.flatnonzero(restarted), len(before.number))
    is_counted = np.ones(len(at), bool)
    if not steps.restart_as_they_end:
        had_step = np.where(at > 0, ~restarted[at - 1, env], before.length[env] > 0)
        is_counted = moved[at, env] | had_step

    totals, totals_before = before.total.copy(), []
    firsts = np.searchsorted(at, np.arange(count + 1)).tolist()
    rewards, true_returns = steps.columns.get("reward"), steps.columns.get("total")
    if rewards is not None and not steps.restart_as_they_end:
        rewards = np.where(steps.moved, rewards, 0)
    for step in range(count):
        if rewards is not None:
            totals += rewards[step]
        if true_returns is not None:
            np.copyto(totals, true_returns[step], where=~np.isnan(true_returns[step]))
        own = env[firsts[step] : firsts[step + 1]]
        totals_before.append(totals[own])
        totals[own] = 0
    return _Restarts(at, env, is_counted, np.concatenate(totals_before), totals)


def _counted(steps: Steps, count: int, restarts: _Restarts) -> Episodes:
    """Return what `Episodes` makes of the first `count` steps one by one, to the last bit."""
    before, columns, total = steps.before, steps.columns, restarts.totals
    moved, envs = steps.moved[:count], len(before.number)
    last_restart = np.full(envs, -1, np.int8)
    last_restart[restarts.env] = restarts.at
    goes_on = last_restart < 0
    length = before.length * goes_on
    success, outcome = before.success & goes_on, before.outcome * goes_on
    number = before.number + np.bincount(restarts.env[restarts.is_counted], minlength=envs)
    if steps.restart_as_they_end and "success" not in columns:
        return Episodes(number, length + (count - 1 - last_restart), total, outcome, success)

    in_newest = moved & (np.arange(count, dtype=np.int8)[:, None] > last_restart)
    length += in_newest.view(np.uint8).sum(0, np.uint8)
    if "success" in columns:
        success |= (columns["success"][:count] & in_newest).any(0)
    at, env = np.divmod(np.flatnonzero(steps.ended[:count] & in_newest), envs)
    outcome[env] = steps.outcomes_at(at, env)
    return Episodes(number, length, total, outcome, success)
