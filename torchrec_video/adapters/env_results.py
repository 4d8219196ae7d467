"""The results that a step does not return, but its env has: `values=` and `terms`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from torchrec_video.adapters.intake import Intake
from torchrec_video.adapters.joined_values import TERMS, JoinedValues
from torchrec_video.adapters.nested_arrays import blank, check_envs_first, copied, where
from torchrec_video.adapters.selection import Selection
from torchrec_video.adapters.simulators.hooks import call_before_while_alive
from torchrec_video.adapters.simulators.terms import ManagerTerms, has_managers
from torchrec_video.compose.shapes import as_tensor
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import with_note
from torchrec_video.timeline.step import Values

IN_STEP_RESET = "_reset_idx"  # the method of mjlab's and Isaac Lab's envs
Ended = Callable[[], Column | None]  # the envs that were reset within the step, if any


def can_hear_resets(simulator: Any) -> bool:
    return hasattr(type(simulator), IN_STEP_RESET)


class EnvResults:
    """For one env. If it `needs_before_step`, call that while it shows what the policy saw."""

    def __init__(
        self, recording: Intake, env: Callable[[], Any] | None = None, simulator: Any = None
    ) -> None:
        """`env` gives what `values=` is called with. `simulator` is the innermost env."""
        self._function: Any = recording.settings.values
        self._env: Any = env
        if self._function and env is None:
            raise ValueError(
                "values= is a function of the env, and only wrap and a transform have one. Pass "
                "the values to add(values=), or put them in the TensorDict."
            )
        self._named, self._problems = recording.named_keys, recording.problems
        self._managed = simulator if has_managers(simulator) else None
        self._gives_terms = self._named.reaches(TERMS, True)
        self._may_give_all = self._named.has_functions
        self.is_needed = bool(self._function or self._gives_terms or self._may_give_all)
        self._terms: ManagerTerms | None = None
        self._first_terms: ManagerTerms | None = None  # all, in case that a function asks
        if self._managed is not None and self._gives_terms:
            self._terms = self._manager_terms(self._is_named)
        if self._managed is not None and self._may_give_all:
            self._first_terms = ManagerTerms(self._managed, lambda name: True, lambda text: None)
        self._hears_resets = self.is_needed and can_hear_resets(simulator)
        if self._hears_resets:
            call_before_while_alive(simulator, IN_STEP_RESET, self._before_reset)
        self.needs_before_step = self._hears_resets or (
            self.is_needed and self._managed is not None
        )
        self._is_stepping = False
        self._before: Mapping[str, Any] | None = None  # `values=`, before a reset within the step
        self._held: ManagerTerms | None = None  # which has followed the newest step

    def before_step(self) -> None:
        self._held, self._first_terms = self._first_terms or self._terms, None
        self._is_stepping, self._before = True, None
        if self._held:
            self._held.before_step()

    def of_reset(self, own: Values, selection: Selection) -> Values:
        self._is_stepping = False
        if not self._function:
            return own
        return JoinedValues(own, self._read_values(selection), selection, self._named)

    def of_step(
        self,
        own: Values,
        selection: Selection,
        results: Mapping[str, Any],
        terminated: Callable[[], Any],
        ended: Ended | None = None,
    ) -> JoinedValues:
        """`own` are the `results` that the step returned. `terminated` has the batch's shape."""
        self._is_stepping = False
        extra, present = self._values_of_step(selection, ended) if self._function else ({}, None)
        if self._gives_terms and (TERMS in extra or results.get(TERMS, None) is not None):
            self._gives_terms, self._may_give_all, self._terms = False, False, None
        if self._gives_terms:
            extra[TERMS] = self._read_terms(selection, terminated)

        def add_all_terms() -> bool:
            is_taken = not self._gives_terms and (TERMS in extra or TERMS in results)
            if is_taken or not self._may_give_all:
                return False
            self._gives_terms, self._may_give_all = True, False
            if self._managed is not None:
                self._terms = self._manager_terms(lambda name: True)
            extra[TERMS] = self._read_terms(selection, terminated)
            return True

        return JoinedValues(own, extra, selection, self._named, present, add_all_terms)

    def _is_named(self, name: str) -> bool:
        return self._named.reaches(f"{TERMS}/{name}", "/" not in name)

    def _manager_terms(self, wanted: Callable[[str], bool]) -> ManagerTerms:
        return ManagerTerms(self._managed, wanted, self._problems.warn_once)

    def _read_terms(self, selection: Selection, terminated: Callable[[], Any]) -> dict[str, Any]:
        if self._terms:
            return self._terms.after_step(self._held)
        flags = terminated()
        flags = np.zeros(selection.batch_size, bool) if flags is None else flags
        return {"termination": {"terminated": flags}}

    def _before_reset(self, simulator: Any) -> None:
        if self._is_stepping:
            self._is_stepping = False
            if self._held:
                self._held.before_reset()
            if self._function:
                self._before = copied(self._read_values(None))

    def _values_of_step(
        self, selection: Selection, ended: Ended | None
    ) -> tuple[dict[str, Any], Column | None]:
        """With the envs that have them, if some may not."""
        values = self._read_values(selection)
        if ended is None:
            return values, None
        mask = ended()
        if mask is not None:
            values = where(mask, blank(values) if self._before is None else self._before, values)
        if self._hears_resets and (mask is None or self._before is not None):
            return values, None
        present = np.ones(selection.batch_size, bool) if mask is None else ~mask
        return values, as_tensor(present).reshape(selection.batch_size)

    def _read_values(self, selection: Selection | None) -> dict[str, Any]:
        try:
            values = self._function(self._env())
            if not isinstance(values, Mapping):
                raise TypeError(f"It must return a mapping of arrays, and gave {values!r:.80}.")
            if selection is not None:
                check_envs_first(values, selection.batch_size)
            return dict(values.items())
        except Exception as error:  # raised once the step is recorded
            with_note(error, "Raised for values=, which this step goes without.")
            self._problems.add(error)
            return {}
