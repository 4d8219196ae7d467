"""`values=`: calling the user's function of the env, after a step and before a reset within it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from torchrec_video.compose.shapes import as_tensor
from torchrec_video.recording import Recording
from torchrec_video.steps.nested_arrays import Snapshot, blank, copied, where, with_envs_first
from torchrec_video.steps.results import Entries, KeySource, Origin, Results
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import Column
from torchrec_video.threads.problems import with_note

Ended = Callable[[], Column | None]  # gives the envs that were reset within the step, if any


class EnvValues:
    """Adds what `values=` gives to the results of each step and reset.

    An env that is reset within a step has the values from just before that. If the reset is not
    heard, they are a gap.
    """

    def __init__(
        self, recording: Recording, env: Callable[[], object] | None, hears_resets: bool
    ) -> None:
        """Prepare to call the function with what `env` gives."""
        if env is None:
            raise ValueError(
                "values= is a function of the env, and only wrap and a transform have one. Pass "
                "the values to add(values=), or put them in the TensorDict."
            )
        assert recording.settings.values is not None
        self._function = recording.settings.values
        self._env = env
        self._problems = recording.problems
        self._hears_resets = hears_resets
        self._snapshot = Snapshot()
        self._before_reset: Entries | None = None  # of this step

    def before_step(self) -> None:
        self._before_reset = None

    def before_reset(self, copies: Copies) -> None:
        """Keep the values of a simulator that is about to reset all its ended envs."""
        self._before_reset = self._snapshot(self._read(()), copies)

    def before_member_reset(self, member: int, members: int) -> None:
        """Keep the values of one member, as its batch steps and resets them one by one."""
        values = self._read((members,))
        if self._before_reset is None:
            self._before_reset = copied(values)
        else:
            self._before_reset = where(np.arange(members) == member, values, self._before_reset)

    def add_to(self, results: Results, ended: Ended | None) -> None:
        """Add the values to the results. `ended` is for a step of a loop that resets within it."""
        size = results.selection.batch_size
        values, present = self._read(size), None
        if ended is not None:
            mask = ended()
            if mask is not None:
                values = where(mask, self._before_reset or blank(values), values)
            if not self._hears_resets or (mask is not None and not self._before_reset):
                present = np.ones(size, bool) if mask is None else ~mask
                present = as_tensor(present).reshape(size)
        results.add_first(KeySource(values, Origin.VALUES, present))

    def _read(self, batch_size: tuple[int, ...]) -> Entries:
        try:
            values = self._function(self._env())
            if not isinstance(values, Mapping):
                raise TypeError(f"It must return a mapping of arrays, and gave {values!r:.80}.")
            return with_envs_first(values, batch_size)
        except Exception as error:  # raised once the step is recorded
            with_note(error, "Raised for values=, which this step goes without.")
            self._problems.add(error)
            return {}
