"""Reading an env around its step: before it, and before a reset within it."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from torchrec_video.loops.env_states import EnvStates
from torchrec_video.loops.env_terms import EnvTerms
from torchrec_video.loops.env_values import Ended, EnvValues
from torchrec_video.recording import Recording
from torchrec_video.simulators.batches import resets_its_members
from torchrec_video.simulators.factors import SimulatorFactors, has_factors
from torchrec_video.simulators.hooks import Undo, call_before_while_alive
from torchrec_video.simulators.layers import weakly
from torchrec_video.simulators.members import local_members
from torchrec_video.steps.factors import FactorColumns
from torchrec_video.steps.results import Results
from torchrec_video.threads.copies import Copies

_IN_STEP_RESET = "_reset_idx"  # the method of mjlab's and Isaac Lab's envs


class EnvReads:
    """Reads the states, terms and values of an env, also those that its step would overwrite.

    Attributes:
        shows_ends: Whether a step's states include those from before a reset within it.
        needs_before_step: Whether to call `before_step`.
        can_idle: Whether to ask the timeline before each step if anything will be shown of it.
    """

    def __init__(
        self,
        recording: Recording,
        env: Callable[[], object] | None = None,
        simulator: object = None,
        resets_in_step: bool = False,
    ) -> None:
        """Prepare to read the base env that `env` gives, and the innermost one, `simulator`."""
        settings = recording.settings
        has_reset_method = _has_reset_method(simulator)
        has_members = resets_in_step and resets_its_members(simulator)
        self._terms = EnvTerms(recording, simulator)
        self._values: EnvValues | None = None
        self._hears_members = bool(settings.values and has_members and local_members(simulator))
        if settings.values:
            self._values = EnvValues(recording, env, has_reset_method or self._hears_members)
        self.states: EnvStates | None = None
        if env and settings.replay and settings.render:
            self.states = EnvStates(
                recording, env, resets_in_step and has_reset_method, has_members
            )

        self._factors: SimulatorFactors | None = None
        self._newest_factors: FactorColumns = {}
        if settings.saves_episodes and has_factors(simulator):
            self._factors = SimulatorFactors(weakly(simulator), recording.problems.warn_once)

        self.shows_ends = bool(self.states and self.states.shows_ends)
        self._hears_resets = has_reset_method and bool(
            self.shows_ends or self._terms.needs_before_step or self._values
        )
        self.needs_before_step = (
            self.shows_ends
            or self._terms.needs_before_step
            or self._hears_resets
            or self._hears_members
            or self._factors is not None
        )
        self.can_idle = self.needs_before_step and resets_in_step and not settings.looks_back

        self._problems = recording.problems
        self._simulator: Callable[[], object] | None = None  # if its resets are heard
        if self._hears_resets or self._hears_members:
            self._simulator = weakref.ref(simulator)
        self._undo_hooks: list[Undo] = []
        self._members: dict[int, int] = {}  # each one's place, by its id
        self._is_stepping = False
        self._is_idle = False

    def remove_hooks(self) -> None:
        """Take the hooks off the env. Its next step puts them back."""
        while self._undo_hooks:
            self._undo_hooks.pop()()
        self._terms.remove_hooks()

    def before_step(self, is_idle: bool = False) -> None:
        """Read what the step will overwrite. With `is_idle`, no clip will show it."""
        if self._simulator and not self._undo_hooks:
            self._add_hooks(self._simulator())
        self._is_stepping, self._is_idle = not is_idle, is_idle
        if self.states:
            self.states.before_step()
        if is_idle:
            return
        self._terms.before_step()
        if self._factors:
            self._newest_factors = self._factors.read()
        if self._values:
            self._values.before_step()

    def after_step(self, ended: Ended | None) -> None:
        """Note that the step is over. `ended` is for a loop that resets within the step."""
        self._is_stepping = False
        if self.states:
            self.states.after(ended)

    def after_reset(self) -> None:
        self._is_idle = False
        self.after_step(None)

    def add_to_step(self, results: Results, ended: Ended | None = None) -> None:
        """Add the env's values and terms to a step's own results, if those are read at all."""
        if self._is_idle:
            return
        if self._newest_factors:
            results.factors, self._newest_factors = self._newest_factors, {}
        if self.states:
            results.read_states = self.states.moving_arrays
        if self._values:
            self._values.add_to(results, ended)
        if self._terms.is_wanted:
            self._terms.add_to(results)

    def add_to_reset(self, results: Results) -> None:
        if self._values:
            self._values.add_to(results, None)

    def _add_hooks(self, simulator: object) -> None:
        if self._hears_resets:
            undo = call_before_while_alive(simulator, _IN_STEP_RESET, self._before_reset)
            self._undo_hooks.append(undo)
            return
        for place, member in enumerate(local_members(simulator)):
            self._members[id(member)] = place
            undo = call_before_while_alive(member, "reset", self._before_member_reset)
            self._undo_hooks.append(undo)

    def _before_reset(self, simulator: object) -> None:
        if not self._is_stepping:
            return
        self._is_stepping = False
        copies = Copies()
        try:
            self._terms.before_reset(copies)
            if self._values:
                self._values.before_reset(copies)
            if self.states:
                self.states.before_reset(copies)
            copies.run()
        except Exception as error:  # raised after the step, which must go on
            self._problems.add(error)

    def _before_member_reset(self, member: object) -> None:
        if not (self._is_stepping and self._values):
            return
        try:
            self._values.before_member_reset(self._members[id(member)], len(self._members))
        except Exception as error:  # raised after the step, which must go on
            self._problems.add(error)


def _has_reset_method(simulator: object) -> bool:
    """Say whether a reset within its step calls a method that can be heard.

    Isaac Lab's experimental envs reset inside a CUDA graph, whose replay runs no Python.
    """
    kind = type(simulator)
    is_in_graph = any(x.__module__.startswith("isaaclab_experimental.") for x in kind.__mro__)
    return hasattr(kind, _IN_STEP_RESET) and not is_in_graph
