"""Reading an env around its step: before it, and before a reset within it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from torchrec_video.intake import Intake
from torchrec_video.loops.env_results import IN_STEP_RESET, Ended, EnvResults, can_hear_resets
from torchrec_video.loops.env_states import EnvStates
from torchrec_video.simulators.hooks import Undo, call_before_while_alive
from torchrec_video.steps.step import Values
from torchrec_video.threads.copies import Copies
from torchrec_video.timeline.joined_values import OwnValues


class EnvReads:
    """Keeps the states, terms and values of an env that its step would overwrite.

    Attributes:
        shows_ends: Whether a step's states include those from before a reset within it.
        needs_before_step: Whether to call `before_step`.
        can_idle: Whether to ask the timeline before each step if anything will be shown of it.
    """

    def __init__(
        self,
        recording: Intake,
        env: Callable[[], Any] | None,
        simulator: Any,
        resets_in_step: bool,
    ) -> None:
        """`env` gives the base env. `simulator` is the innermost one."""
        settings = recording.settings
        self.results = EnvResults(recording, env, simulator)
        self.states: EnvStates | None = None
        if env and settings.replay and settings.render:
            self.states = EnvStates(recording, env, simulator, resets_in_step)
        self.shows_ends = bool(self.states and self.states.shows_ends)
        self.needs_before_step = self.shows_ends or self.results.needs_before_step
        # Their clips can show something of the steps before they open.
        looks_back = bool(settings.events or settings.success or settings.overlays)
        looks_back |= settings.schedule.follows_episodes
        self.can_idle = self.needs_before_step and resets_in_step and not looks_back
        self._is_stepping = self._is_idle = False
        self._problems = recording.problems
        self._simulator: Callable[[], Any] | None = None  # if its resets are heard
        if self.needs_before_step and can_hear_resets(simulator):
            self._simulator = weakref.ref(simulator)
        self._undo_hook: Undo | None = None

    def remove_hooks(self) -> None:
        """Take the hooks off the env. Its next step puts them back."""
        if undo := self._undo_hook:
            self._undo_hook = None
            undo()
        self.results.remove_hooks()

    def before_step(self, is_idle: bool = False) -> None:
        """With `is_idle`, no clip will show this step, so nothing is read of it."""
        if self._simulator and not self._undo_hook:
            simulator = self._simulator()
            self._undo_hook = call_before_while_alive(simulator, IN_STEP_RESET, self._before_reset)
        self._is_stepping, self._is_idle = not is_idle, is_idle
        if self.states:
            self.states.before_step()
        if not is_idle:
            self.results.before_step()

    def after_step(self, ended: Ended | None) -> None:
        """`ended` is for a loop that resets within the step."""
        self._is_stepping = False
        if self.states:
            self.states.after(ended)

    def after_reset(self) -> None:
        self._is_idle = False
        self.after_step(None)

    def values_of_step(self, own: OwnValues, ended: Ended | None = None) -> Values:
        """Join a step's own values with the env's. Call it once for each step."""
        if self._is_idle or not self.results.is_needed:
            return own
        return self.results.of_step(own, ended)

    def _before_reset(self, simulator: Any) -> None:
        if self._is_stepping:
            self._is_stepping, copies = False, Copies()
            try:
                self.results.before_reset(copies)
                if self.states:
                    self.states.before_reset(copies)
                copies.run()
            except Exception as error:  # raised after the step, which must go on
                self._problems.add(error)
