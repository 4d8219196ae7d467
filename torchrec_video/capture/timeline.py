"""Resets and steps in, frames and cuts out, whichever way the env resets itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tensordict import TensorDictBase
from torch import Tensor

from torchrec_video.capture import signals
from torchrec_video.capture.director import Director, Lane, Progress, Take
from torchrec_video.capture.feeds import Feed, RenderFeed
from torchrec_video.capture.ledger import Ledger, Standing
from torchrec_video.capture.probe import Autoreset
from torchrec_video.capture.selection import Selection
from torchrec_video.capture.sources import Source
from torchrec_video.capture.triggers import Schedule
from torchrec_video.compose.overlays.readings import Readings


class Outlet(Protocol):
    linger_steps: int | None

    def frame(
        self, takes: Sequence[Take], sources: list[Source], views: list[Tensor], readings: Readings
    ) -> None:
        """Record a frame: the grid for one take, or one row of `views` for each take."""

    def revise_outcome(self, outcome: Tensor) -> None:
        """Correct the outcomes on the newest frame, if it has not been released."""

    def release(self) -> None: ...


class _LastStep(NamedTuple):
    """A step's result, and its flags as we saw them. Later transforms can replace them."""

    after: TensorDictBase
    flags: signals.Flags
    selection: Selection
    stepped: Tensor | None


class Timeline:
    """Masks here are bool tensors over the chosen rows, and `None` means all of them."""

    def __init__(
        self,
        schedule: Schedule,
        selection: Selection,
        autoreset: Autoreset,
        feed: Feed,
        ledger: Ledger | None,
        director: Director,
        progress: Progress,
        outlet: Outlet,
    ) -> None:
        self.selection = selection
        self.autoreset = autoreset
        self.may_withhold = autoreset is not Autoreset.NONE
        self.feed = feed
        self.ledger = ledger
        self.director = director
        self._schedule = schedule
        self._progress = progress
        self._outlet = outlet
        self._renders = isinstance(feed, RenderFeed)
        # Whether a terminal step's picture is already the next episode's first.
        self._shows_next_episode = autoreset is Autoreset.NATIVE or (
            self._renders and autoreset is Autoreset.SAME_STEP
        )
        self._everyone = [True] * len(director.lanes)
        self._standings: list[Standing] = []
        self._unsettled = False
        self._last: _LastStep | None = None
        self._limbo: Tensor | None = None  # next-step autoreset: ended, and reset by the next step

    def before_reset(self, mask: Tensor | None, whole_batch: bool) -> None:
        """End the episodes that a reset is about to replace, while their pictures still exist."""
        if self.ledger is None or self._resets_nothing(whole_batch):
            return
        self.revise()
        self.ledger.cut(mask)
        self._outlet.revise_outcome(self.ledger.shown_outcome(self._outlet.linger_steps))
        self._unsettled = True
        self._settle()

    def reset(
        self, data: TensorDictBase, mask: Tensor | None, whole_batch: bool, pictured: bool
    ) -> None:
        # A masked reset's pictures open episodes' clips, and stand in for a withheld next one.
        if pictured and (mask is None or self._schedule.follows_episodes or self.may_withhold):
            self.feed.update(data, self.selection, mask, is_step=False)
        if self._resets_nothing(whole_batch):
            self._settle()  # those were the terminal pictures
            return
        self._limbo = self._last = None
        self._restart(mask, data, pictured, adds_frame=mask is None)
        if self.director.wanting_reset_frame():
            self.feed.secure()

    def before_step(self, is_partial: bool) -> None:
        """Take the pictures that the step could overwrite and a frame could still need."""
        self.revise()
        self._settle()
        if wanting := self.director.wanting_reset_frame():
            self.feed.take(self._rows(wanting))
        holds_rows = is_partial or self.autoreset is not Autoreset.NONE
        if wanting or (holds_rows and self.director.rolling):
            self.feed.secure()

    def step(
        self,
        before: TensorDictBase,
        after: TensorDictBase,
        selection: Selection,
        stepped: Tensor | None,
        withheld: Tensor | None = None,
    ) -> None:
        """Record a step. Stored data passes `withheld`. For an env it follows from the flags."""
        counted, limbo, self._limbo = stepped, self._limbo, None
        if limbo is not None:
            counted = ~limbo if stepped is None else stepped & ~limbo
        moved = self._on_host(counted)
        self._record_reset(moved)

        outcome = self._read_outcome(after, selection, stepped)
        ended = None  # the rows that the env resets by itself
        if outcome is not None and self.autoreset is not Autoreset.NONE:
            ended = outcome > 0 if stepped is None else (outcome > 0) & stepped
            if not (self._renders and self.autoreset is Autoreset.NEXT_STEP):
                withheld = ended
        self._update_feed(after, selection, stepped, withheld)
        if self.ledger is not None:
            self.ledger.step(before, after, selection, counted, outcome)
            if limbo is not None:
                self.ledger.restart(limbo, after, selection)
        self._read_standings()
        self._record_step(moved)
        self._progress.steps += 1
        if ended is not None:
            self._follow_autoreset(after, selection, stepped, ended)

    def revise(self, final: TensorDictBase | None = None) -> bool:
        """Take in flags that a later transform, such as a `StepCounter`, set on the last step."""
        if self._last is None or self.ledger is None:
            return False
        after, seen, selection, stepped = self._last
        if final is not None and final.batch_size == after.batch_size:
            after = final
        flags = signals.done_flags(after)
        if signals.same_flags(flags, seen):
            return False
        self._last = self._last._replace(after=after, flags=flags)
        if (outcome := signals.outcomes(flags, selection)) is not None:
            self.ledger.end(outcome if stepped is None else outcome * stepped)
            self._outlet.revise_outcome(self.ledger.shown_outcome(self._outlet.linger_steps))
        return True

    def forget_last_step(self) -> None:
        self._last = None

    def after_step(self, final: TensorDictBase) -> None:
        """All transforms have had their say on the step."""
        if not self.revise(final) or self.ledger is None:
            return
        if self.autoreset is Autoreset.NATIVE:  # no reset will tell us
            self._unsettled = True
            self._settle()
            self._restart(self.ledger.outcome > 0, None, pictured=False, adds_frame=False)
        elif self._renders and any(lane.owes_frame for lane in self.director.lanes):
            self._unsettled = True  # the env may be closed before we hear from it again
            self._settle()

    def cut(self, suffix: str | None, step: int | None) -> None:
        self.revise()
        self._read_standings()
        if self._renders:  # dump may run on another thread, or after the env has closed
            for lane in self.director.lanes:
                lane.owes_frame = False
        self.director.rename(suffix, step)
        self._end_episodes()
        self.director.cut()

    def _resets_nothing(self, whole_batch: bool) -> bool:
        return self.autoreset is Autoreset.NEXT_STEP and not whole_batch

    def _record_reset(self, moved: list[bool]) -> None:
        if opening := self.director.reset_frame(moved):
            if self.ledger is not None and opening[0].seen == 1 and not self._schedule.per_episode:
                self.ledger.forget_ends()  # they belong to the clip before
            self._record(opening)
            self.director.end_full_clips()
        self._outlet.release()

    def _read_outcome(
        self, after: TensorDictBase, selection: Selection, stepped: Tensor | None
    ) -> Tensor | None:
        if self.ledger is None and self.autoreset is Autoreset.NONE:
            return None
        flags = signals.done_flags(after)
        self._last = None if self.ledger is None else _LastStep(after, flags, selection, stepped)
        return signals.outcomes(flags, selection)

    def _record_step(self, moved: list[bool]) -> None:
        ending = [bool(standing.outcome) for standing in self._standings]
        unseen = ending if self._schedule.per_episode and self._shows_next_episode else None
        keeping = self.director.step_frame(moved, unseen)
        # Under next-step autoreset the terminal picture comes with the reset, so its frame waits.
        waits = self.autoreset is Autoreset.NEXT_STEP and not self._renders and any(ending)
        if waits and self._schedule.ends_with_episode:
            keeping = [lane for lane in keeping if lane.over or not ending[lane.row]]
        self._record(keeping)
        if waits:
            self.director.note(self._standings)
            self._unsettled = True
        else:
            self._end_episodes()
        self.director.end_full_clips()

    def _follow_autoreset(
        self, after: TensorDictBase, selection: Selection, stepped: Tensor | None, ended: Tensor
    ) -> None:
        """Start the episodes that the env has started by itself."""
        lanes = list(zip(self.director.lanes, self._standings, strict=False))
        if self.autoreset is Autoreset.NEXT_STEP:
            reborn = [lane for lane, standing in lanes if lane.over and not standing.outcome]
            self.director.restart(reborn, pictured=True, adds_frame=False)
            self._limbo = ended
            return
        restarted = [lane for lane, standing in lanes if standing.outcome]
        is_native = self.autoreset is Autoreset.NATIVE
        if is_native or (self._renders and restarted):
            self.feed.update(after, selection, stepped, is_step=False)  # their first pictures
        if self.ledger is not None:
            self.ledger.restart(ended, after if is_native else None, selection)
        self.director.restart(restarted, pictured=self._shows_next_episode, adds_frame=False)

    def _restart(
        self, mask: Tensor | None, data: TensorDictBase | None, pictured: bool, adds_frame: bool
    ) -> None:
        if self.ledger is not None:
            self.ledger.restart(mask, data, self.selection)
        if mask is None or self._schedule.follows_episodes:
            hit = self._on_host(mask)
            lanes = [lane for lane in self.director.lanes if hit[lane.row]]
            self.director.restart(lanes, pictured, adds_frame)

    def _update_feed(
        self,
        after: TensorDictBase,
        selection: Selection,
        stepped: Tensor | None,
        withheld: Tensor | None,
    ) -> None:
        if isinstance(self.feed, RenderFeed):
            if not self.director.rolling:
                self.feed.forget()
            if self._schedule.skip > 1:  # the picture we have of a skipped row may not be its last
                stepped = None
        changed = stepped
        if withheld is not None:
            changed = ~withheld if stepped is None else stepped & ~withheld
        self.feed.update(after, selection, changed, is_step=True)

    def _on_host(self, mask: Tensor | None) -> list[bool]:
        if mask is None or not self._schedule.follows_episodes:
            return self._everyone
        return mask.narrow(0, 0, len(self._everyone)).tolist()

    def _rows(self, lanes: Sequence[Lane]) -> list[int] | None:
        return [lane.row for lane in lanes] if self._schedule.per_episode else None

    def _record(self, lanes: Sequence[Lane]) -> None:
        if not lanes:
            return
        views = self.feed.take(self._rows(lanes))
        readings = {} if self.ledger is None else self.ledger.readings(self._outlet.linger_steps)
        self._outlet.frame(self.director.roll(lanes), self.feed.sources, views, readings)

    def _read_standings(self) -> None:
        if self.ledger is not None and self._schedule.follows_episodes:
            self._standings = self.ledger.standings(len(self._everyone))

    def _settle(self) -> None:
        if self._unsettled:
            self._read_standings()
            self._end_episodes()

    def _end_episodes(self) -> None:
        self._unsettled = False
        if not self._standings or not (ended := self.director.note(self._standings)):
            return
        if self._schedule.ends_with_episode:
            self._record([lane for lane in ended if lane.owes_frame])
            self.director.note(self._standings)  # that frame may have opened a piece
        self.director.end_episodes(ended)
