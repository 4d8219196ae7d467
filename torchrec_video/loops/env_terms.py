"""Adding an env's `terms` to the results of its steps."""

from __future__ import annotations

import functools
import weakref

import numpy as np

from torchrec_video.recording import Recording
from torchrec_video.simulators.layers import weakly
from torchrec_video.simulators.terms import ManagerTerms, has_managers
from torchrec_video.steps.results import KeySource, Origin, Results
from torchrec_video.steps.terms import TERMS, Group, Terms
from torchrec_video.threads.copies import Copies

_REPEATED_STEPS = (
    "The simulator takes several steps for each that the Recorder sees, so its terms are those of "
    "the last one only, and falls can be missed. Wrap inside the wrapper that repeats actions."
)


class EnvTerms:
    """Adds `terms` to each step's results.

    Those that an option names are read on every step. A function may ask for any other.

    Attributes:
        is_wanted: Whether to call `add_to`.
        needs_before_step: Whether to call that, while the env shows what the policy saw.
    """

    def __init__(self, recording: Recording, simulator: object) -> None:
        """Prepare to read the terms of `simulator`, which is the innermost env."""
        self._named_keys = recording.named_keys
        self._problems = recording.problems
        self._is_named = self._named_keys.reaches(TERMS, True)
        self.is_wanted = self._is_named or self._named_keys.has_functions
        self._is_group_named = functools.cache(self._names_group)
        self._managers: ManagerTerms | None = None
        if self.is_wanted and has_managers(simulator):
            warn = self._problems.warn_once
            self._managers = ManagerTerms(weakly(simulator), self._is_term_wanted, warn)
        self.needs_before_step = self._managers is not None

    def before_step(self) -> None:
        if self._managers:
            self._managers.before_step()

    def before_reset(self, copies: Copies) -> None:
        """Keep what a reset within the step is about to overwrite."""
        if self._managers:
            self._managers.before_reset(copies)

    def remove_hooks(self) -> None:
        if self._managers:
            self._managers.remove_hooks()

    def add_to(self, results: Results) -> None:
        if self._is_named and results.has_own_terms():
            self.remove_hooks()  # a `terms` of the env's own stays
            self._is_named = self.is_wanted = False
            self._managers = None
            return
        if self._managers and self._managers.has_skipped_steps():
            self._problems.warn_once(_REPEATED_STEPS)
        results.make_terms = self._make_terms
        if self._is_named and (terms := results.terms) is not None:
            named = {group: terms[group] for group in terms if self._is_group_named(group)}
            results.add_first(KeySource({TERMS: named}, Origin.TERMS))

    def _make_terms(self, results: Results) -> Terms:
        return Terms(_StepTerms(self._managers, results))

    def _names_group(self, group: str) -> bool:
        return self._named_keys.reaches(f"{TERMS}/{group}", True)

    def _is_term_wanted(self, name: str) -> bool:
        """Say whether to read a group, or the term `GROUP/NAME`."""
        if self._named_keys.has_functions:
            return True
        return self._named_keys.reaches(f"{TERMS}/{name}", "/" not in name)


class _StepTerms:
    """Reads the managers' terms. Without a termination manager, `terminated` is the one term."""

    def __init__(self, managers: ManagerTerms | None, results: Results) -> None:
        self._managers = managers
        self._results = weakref.proxy(results)  # which hold the terms
        self._ends_by_flag = managers is None or not managers.has_terminations
        self.groups = list(managers.groups) if managers else []
        if self._ends_by_flag and "termination" not in self.groups:
            self.groups.append("termination")

    def read(self, group: str) -> Group:
        if self._managers and not (self._ends_by_flag and group == "termination"):
            return self._managers.read(group)
        flags = self._results.terminated()
        if flags is None:
            flags = np.zeros(self._results.selection.batch_size, bool)
        return {"terminated": flags}

    def names(self) -> list[str]:
        names = self._managers.all_names() if self._managers else []
        if self._ends_by_flag:
            names.append("termination/terminated")
        return names

    def is_complete(self, group: str) -> bool:
        return self._managers is not None or group == "termination"
