"""The results that a step does not return, but its env has: `values=` and `terms`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.intake import Intake
from torchrec_video.simulators.layers import weakly
from torchrec_video.simulators.terms import ManagerTerms, has_managers
from torchrec_video.steps.nested_arrays import Snapshot, blank, where, with_envs_first
from torchrec_video.steps.selection import Selection
from torchrec_video.steps.step import Values
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import with_note
from torchrec_video.timeline.joined_values import TERMS, JoinedValues, OwnValues

IN_STEP_RESET = "_reset_idx"  # the method of mjlab's and Isaac Lab's envs
_REPEATED_STEPS = (
    "The simulator takes several steps for each that the Recorder sees, so its terms are those of "
    "the last one only, and falls can be missed. Wrap inside the wrapper that repeats actions."
)
Ended = Callable[[], Column | None]  # the envs that were reset within the step, if any


def can_hear_resets(simulator: Any) -> bool:
    """Isaac Lab's experimental envs reset inside a CUDA graph, whose replay runs no Python."""
    in_graph = any(
        x.__module__.startswith("isaaclab_experimental.") for x in type(simulator).__mro__
    )
    return hasattr(type(simulator), IN_STEP_RESET) and not in_graph


class EnvResults:
    """For one env.

    Attributes:
        is_needed: Whether the steps' values go through `of_step`.
        needs_before_step: Whether to call that, while the env shows what the policy saw.
    """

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
        self._managed: Any = weakly(simulator) if has_managers(simulator) else None
        self._gives_terms = self._named.reaches(TERMS, True)
        self._gives_all = False
        self.is_needed = bool(self._function or self._gives_terms)
        self._terms: ManagerTerms | None = None
        self._first_terms: ManagerTerms | None = None  # all, in case that a function asks
        if self._managed is not None and (self._gives_terms or self._named.has_functions):
            self._terms = self._manager_terms(self._is_named)
        if self._managed is not None and self._named.has_functions:
            self._first_terms = ManagerTerms(self._managed, lambda name: True, lambda text: None)
        self._hears_resets = can_hear_resets(simulator)
        reads_before_resets = bool(self._hears_resets and self._function)
        self.needs_before_step = self._terms is not None or reads_before_resets
        self._before: Mapping[str, Any] | None = None  # `values=`, before a reset within the step
        self._own_steps: int | None = None  # that the simulator had counted before this one
        self._values_copy = Snapshot()
        self._held: ManagerTerms | None = None  # which has followed the newest step

    def before_step(self) -> None:
        self._held, self._first_terms = self._first_terms or self._terms, None
        self._before = None
        self._own_steps = getattr(self._managed, "common_step_counter", None)
        if self._held:
            self._held.before_step()

    def remove_hooks(self) -> None:
        for terms in (self._terms, self._held):
            if terms:
                terms.remove_hooks()

    def before_reset(self, copies: Copies) -> None:
        """Keep what a reset within the step is about to overwrite."""
        if self._held:
            self._held.before_reset(copies)
        if self._function:
            self._before = self._values_copy(self._read_values(None), copies)

    def of_reset(self, own: OwnValues) -> Values:
        if not self._function:
            return own
        return JoinedValues(own, self._read_values(own.selection), self._named)

    def of_step(self, own: OwnValues, ended: Ended | None = None) -> JoinedValues:
        """`ended` is for a loop that resets within the step."""
        if self._own_steps is not None and self._managed.common_step_counter > self._own_steps + 1:
            self._problems.warn_once(_REPEATED_STEPS)
        extra, present = (
            self._values_of_step(own.selection, ended) if self._function else ({}, None)
        )
        if self._gives_terms and (TERMS in extra or TERMS in own.holders[0]):
            self._gives_terms, self._terms = False, None
        if self._gives_terms:
            extra[TERMS] = self._read_terms(own)
        return JoinedValues(own, extra, self._named, present, self._gives_terms)

    def with_all_terms(self, values: Any, error: KeyError) -> Values | None:
        """For a function that has failed on a step's `values`, as it may have asked for a term.

        The later steps have all terms too.
        """
        joined = values if type(values) is JoinedValues else JoinedValues(values, {}, self._named)
        is_taken = TERMS in joined.extra or TERMS in joined.own.holders[0]
        if not (joined.has_terms or (TERMS in str(error) and not is_taken)):
            return None
        if not self._gives_all and self._managed is not None:
            self._terms = self._manager_terms(lambda name: True)
        self.is_needed = self._gives_terms = self._gives_all = True
        extra = joined.extra | {TERMS: self._read_terms(joined.own)}
        return joined._replace(extra=extra, has_terms=True)

    def _is_named(self, name: str) -> bool:
        if self._named.has_functions:  # which may go through a whole group
            name = name.partition("/")[0]
        return self._named.reaches(f"{TERMS}/{name}", "/" not in name)

    def _manager_terms(self, wanted: Callable[[str], bool]) -> ManagerTerms:
        return ManagerTerms(self._managed, wanted, self._problems.warn_once)

    def _read_terms(self, own: OwnValues) -> dict[str, Any]:
        terms: dict[str, Any] = self._terms.after_step(self._held) if self._terms else {}
        if not hasattr(self._managed, "termination_manager"):
            flags = own.terminated()
            flags = np.zeros(own.selection.batch_size, bool) if flags is None else flags
            terms["termination"] = {"terminated": flags}
        return terms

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
            return with_envs_first(values, () if selection is None else selection.batch_size)
        except Exception as error:  # raised once the step is recorded
            with_note(error, "Raised for values=, which this step goes without.")
            self._problems.add(error)
            return {}
