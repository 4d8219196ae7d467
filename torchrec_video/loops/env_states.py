"""The states of a `Replay` that reads the env: now, and just before a reset within the step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchrec_video.loops.env_values import Ended
from torchrec_video.recording import Recording
from torchrec_video.steps.nested_arrays import Snapshot, blank, where
from torchrec_video.steps.states import StateParts
from torchrec_video.threads.copies import Copies


class EnvStates:
    """Reads an env's states when it is called with that env, in a form that `unpack` takes.

    Attributes:
        shows_ends: Whether the states of a step have both the end of an episode and the start of
            the next, for the envs that were reset within it.
    """

    def __init__(
        self, recording: Recording, env: Callable[[], object], hears_resets: bool, has_members: bool
    ) -> None:
        """Read the states of the base env that `env` gives.

        Args:
            recording: Has the function that reads them.
            env: It may be a weak reference.
            hears_resets: Whether `before_reset` is called before each reset within a step.
            has_members: Whether it is a batch that resets its members one by one within a step.
        """
        self._read: Any = recording.render
        self._env = env
        self._markers = recording.settings.replay._markers
        self._readings = recording.readings
        self._hears_resets = hears_resets
        has_members = has_members and self._readings is not None
        self.shows_ends = hears_resets or has_members
        if self._readings:
            self._readings.reads_before_resets = has_members
        self._before: StateParts | Exception | None = None
        self._ended: Ended | None = None
        self._newest: Any = None
        self._is_read_early = False  # so that the history need not read them again
        self._states_copy, self._markers_copy = Snapshot(), Snapshot()

    def before_step(self) -> None:
        self._before, self._ended = None, None

    def before_reset(self, copies: Copies) -> None:
        """Keep the states that a reset within the step is about to overwrite."""
        if self._hears_resets:
            try:
                self._before = self._copy_of(self._parts(self._env()), copies)
            except Exception as error:  # raised where the states are asked for
                self._before = error

    def after(self, ended: Ended | None) -> None:
        """Note that a step or a reset is over."""
        self._ended, self._newest, self._is_read_early = ended, None, False

    def moving_arrays(self) -> object:
        """Return the numbers that the newest step has left, from before any reset within it."""
        if self._readings is None:
            return None
        if self._newest is None:
            self._newest, self._is_read_early = self._read_all(self._env()), True
        states = self._newest
        if isinstance(states, StateParts):
            states = (states.at_end or states).states
        return self._readings.moving_arrays(states)

    def __call__(self, env: object) -> object:
        if not self._is_read_early:
            self._newest = self._read_all(env)
        return self._newest

    def _read_all(self, env: object) -> object:
        if not (self.shows_ends or self._markers):
            return self._read(env)
        now = self._parts(env)
        if not self.shows_ends:
            return now
        if isinstance(before := self._before, Exception):
            self._before = None
            raise before
        if self._hears_resets:  # each step has the same form, so that it can follow a plan
            if before is None:
                before = self._copy_of(now, copies := Copies())
                copies.run()
            return now._replace(at_end=before)
        assert self._readings is not None
        ended = self._ended() if self._ended else None
        markers = now.markers
        if markers is not None and ended is not None:  # they are the next episode's
            markers = where(ended, blank(markers), markers)
        return now._replace(at_end=StateParts(self._readings.before_resets(ended), markers))

    def _parts(self, env: object) -> StateParts:
        return StateParts(self._read(env), self._markers(env) if self._markers else None)

    def _copy_of(self, parts: StateParts, copies: Copies) -> StateParts:
        states = self._states_copy(parts.states, copies)
        return StateParts(states, self._markers_copy(parts.markers, copies))
