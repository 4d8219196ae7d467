"""The values that overlays show. They stay on their own device and travel with each frame."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from torchrec_video.compose.overlays.curves import Curve
from torchrec_video.compose.overlays.entries import Entry, as_numbers
from torchrec_video.step import Numbers, Step, Values
from torchrec_video.threads.problems import Problems

if TYPE_CHECKING:
    from torchrec_video.schedule.episodes import EpisodeStats

LABEL_FIELDS = ("env", "camera", "episode", "step", "return")
_LONG_AGO = -(2**40)
_MAX_OPEN_FRAMES = 64  # only resets with no step between them add more than two

# Each has a row for each cell. The keys are "env", "episode", "step", "return", "outcome", an
# `Entry`, ("sums", entry) and ("stride", entry) for its curve, and a `Text` for an array of its
# captions. An entry is NaN where it is absent, and left out until its shape is known.
FrameValues = dict[Any, Any]


class Needs(NamedTuple):
    """What the overlays show beyond episode, step and return."""

    entries: tuple[Entry, ...] = ()
    curves: tuple[Entry, ...] = ()
    captions: tuple[Any, ...] = ()
    outcome: bool = False


class OverlayValues:
    """Follows `needs` from step to step. Like `EpisodeStats`, it changes no tensor in place.

    A step's results go on the frame that it produces. What the policy wrote goes on the frame
    before, so a frame's values stay open until the next step. An outcome stays on show for
    `linger_steps`, or if that is `None` until the next episode.
    """

    def __init__(
        self,
        needs: Needs,
        stats: EpisodeStats,
        linger_steps: int | None,
        choose: Callable[[Any], list[str]],
        problems: Problems,
    ) -> None:
        """`choose` gives the chosen envs' captions from what a `Text` gave."""
        self.awaits_policy = bool(needs.entries)  # the next step may add to the newest frame
        self._needs = needs
        self._choose = choose
        self._problems = problems
        self._linger_steps = linger_steps if needs.outcome else None
        self._shown: dict[Entry, Tensor] = {}  # for each env's current picture
        self._curves: dict[Entry, Curve] = {}
        self._results: dict[Entry, Tensor] = {}  # of the step that is being taken in
        self._open_frames: collections.deque[FrameValues] = collections.deque(
            maxlen=_MAX_OPEN_FRAMES
        )
        self._failed: set[Any] = set()
        self._newest: Values | None = None  # for the warning, until the first clip ends
        self._has_checked_keys = False
        self._zeros = torch.zeros_like(stats.length)
        self._steps = 0
        self._last_outcome: Tensor
        self._ended_at: Tensor
        self.clear_outcomes()

    def read(self, step: Step, rows: Tensor, before: EpisodeStats) -> None:
        """Put the policy's entries on the pictures that it saw, and keep the others for `step`."""
        self._newest = None if self._has_checked_keys else step.values
        self._results, self.awaits_policy = {}, False
        for entry in self._needs.entries:
            found = self._find(entry, step.values, step.reward)
            self.awaits_policy |= found is None or found.is_policys
            if found is None:
                continue
            new = found.tensor
            if entry in self._curves:
                own_rows, steps = (_beside(new, column) for column in (rows, before.length))
                self._curves[entry] = self._curves[entry].extended(new, own_rows, steps)
            if not found.is_policys:
                self._results[entry] = new
            for frame in self._open_frames:
                self._fill(frame, entry, found, rows, before)
        self._open_frames.clear()

    def step(self, rows: Tensor) -> None:
        """The `rows` have moved on to the pictures of the step that was read."""
        self._steps += 1
        for entry, old in self._shown.items():
            self._shown[entry] = _where(rows, self._results.get(entry, math.nan), old)
        self._results = {}

    def note_ends(self, before: EpisodeStats, after: EpisodeStats) -> None:
        if self._linger_steps is not None and after.outcome is not before.outcome:
            ended = after.outcome != before.outcome
            self._last_outcome = after.outcome.where(ended, self._last_outcome)
            self._ended_at = self._ended_at.masked_fill(ended, self._steps)

    def clear_outcomes(self) -> None:
        self._last_outcome, self._ended_at = self._zeros, self._zeros + _LONG_AGO

    def restart(self, rows: Tensor, values: Values | None) -> None:
        for entry in self._needs.entries:
            found = None if values is None else self._find(entry, values, None, is_reset=True)
            if entry in self._shown:
                new = math.nan if found is None else found.tensor
                self._shown[entry] = _where(rows, new, self._shown[entry])
        for entry, curve in self._curves.items():
            self._curves[entry] = curve.restarted(_beside(curve.stride, rows))

    def outcomes(self, stats: EpisodeStats) -> FrameValues:
        if self._linger_steps is None:
            return {"outcome": stats.outcome} if self._needs.outcome else {}
        return {"outcome": self._last_outcome * (self._ended_at > self._steps - self._linger_steps)}

    def for_frame(self, stats: EpisodeStats) -> FrameValues:
        values: FrameValues = {"episode": stats.number, "step": stats.length, "return": stats.total}
        values |= self._shown | self.outcomes(stats)
        for entry, curve in self._curves.items():
            values["sums", entry], values["stride", entry] = curve
        for text in self._needs.captions:
            try:
                values[text] = text.captions(self._choose)
            except Exception as error:
                error.add_note("Raised for a Text, so frames go without it.")
                self._fail(text, error)
        self._open_frames.append(values)
        return values

    def check_keys(self) -> None:
        """As the first clip ends. Until then, a missing key may only be a random warm-up."""
        newest, self._newest, self._has_checked_keys = self._newest, None, self._steps > 0
        known = self._shown.keys() | self._failed
        missing = [entry.key for entry in self._needs.entries if entry not in known]
        if missing and newest is not None:
            self._problems.warn_once(
                f"An overlay shows {', '.join(map(repr, dict.fromkeys(missing)))}, which no step "
                f"has had so far. Unless the policy writes it later, {_choices(newest)}"
            )

    def _find(
        self, entry: Entry, values: Values, reward: Any, is_reset: bool = False
    ) -> Numbers | None:
        """The entry in its overlay's form. One in another form is reported, and shows as absent."""
        found = None
        try:
            if entry == ("reward", as_numbers) and reward is not None:
                found = Numbers(torch.as_tensor(reward))
            else:
                found = values.numbers(entry.key)
            if found is None or (is_reset and found.is_policys):
                return None
            found = found._replace(tensor=entry.form(entry.key, found))
        except ValueError as error:
            has = "" if found is None else f"each env has {list(found.tensor.shape[1:])} and "
            message = f"An overlay cannot show {entry.key!r}: {has}{error}. Instead, "
            if not is_reset:  # a step has more to choose from
                self._fail(entry, ValueError(message + _choices(values)))
            return None
        new, old = found.tensor, self._shown.get(entry)
        if old is None or (old.shape, old.device) != (new.shape, new.device):
            self._shown[entry] = torch.full_like(new, math.nan)
            if entry in self._needs.curves:
                self._curves[entry] = Curve.empty(new)
        return found

    def _fill(
        self, frame: FrameValues, entry: Entry, found: Numbers, rows: Tensor, now: EpisodeStats
    ) -> None:
        new, old = found.tensor, frame.get(entry)
        if old is None or (old.shape, old.device) != (new.shape, new.device):
            frame[entry] = torch.full_like(new, math.nan)
            if entry in self._curves:
                frame["sums", entry], frame["stride", entry] = Curve.empty(new)
        if not found.is_policys:
            return
        # An env that was reset since this frame showed the policy another picture.
        saw = rows if frame["episode"] is now.number else rows & (frame["episode"] == now.number)
        frame[entry] = _where(saw, new, frame[entry])
        if entry in self._curves:
            for name, column in zip(("sums", "stride"), self._curves[entry], strict=True):
                frame[name, entry] = _where(saw, column, frame[name, entry])

    def _fail(self, cause: Any, error: Exception) -> None:
        if cause not in self._failed:
            self._failed.add(cause)
            self._problems.add(error)


def _choices(values: Values) -> str:
    return f"choose from {values.numeric_keys()}, or for a Label also from {list(LABEL_FIELDS)}."


def _beside(tensor: Tensor, column: Tensor) -> Tensor:
    """`column` on the device of `tensor`: a policy is often on a GPU while the env is not."""
    if column.device == tensor.device:
        return column
    return column.to(tensor.device, non_blocking=column.is_cpu)


def _where(rows: Tensor, new: Tensor | float, old: Tensor) -> Tensor:
    return torch.where(_beside(old, rows).view(-1, *[1] * (old.ndim - 1)), new, old)
