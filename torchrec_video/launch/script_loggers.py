"""Logging an env's clips and rates to the script's own wandb run or TensorBoard writer."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from torchrec_video.deliver.loggers.base import FileLoggerDestination, LoggerDestination
from torchrec_video.deliver.loggers.tensorboard import TensorboardDestination
from torchrec_video.deliver.loggers.wandb import WandbDestination
from torchrec_video.deliver.protocol import Place
from torchrec_video.launch import job, script_logs
from torchrec_video.launch.logged_rates import RatesSince
from torchrec_video.launch.role import Role
from torchrec_video.recording import Recording
from torchrec_video.stored.clip import Clip

_REMEMBERED_LOGS = 20_000
_SECONDS_TO_MAKE_A_LOGGER = 30.0  # from the env's first step
_SECONDS_TO_END_AN_EVALUATION = 60.0


class _Logged(NamedTuple):
    """Says that the script logged at `step` when the training had taken `trainings_step`."""

    trainings_step: int
    step: int


class _Backend(Place):
    """One env's way to one of the script's loggers."""

    name: ClassVar[str]
    log: ClassVar[script_logs.ScriptLog]
    kind: ClassVar[type[LoggerDestination]]

    def __init__(self, role: Role) -> None:
        self._role = role
        self._logged: collections.deque[_Logged] = collections.deque(maxlen=_REMEMBERED_LOGS)
        if self.log.step is not None:
            self._logged.append(_Logged(0, self.log.step))
        self._recordings: Sequence[Recording] = ()
        self._rates: list[RatesSince] = []
        self._began = time.monotonic()
        self._process = os.getpid()
        self._must_hurry = False

    def logger(self) -> Any:
        """Return the script's writer or run, or `None` if it has none now."""
        raise NotImplementedError

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        raise NotImplementedError

    def follow(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings
        self._rates = [RatesSince(x) for x in recordings if x.settings.saves_episodes]
        self.log.after_log.append(self._after_log)
        self.log.before_end.append(self._before_end)

    def close(self) -> None:
        self._must_hurry = True
        self.log.after_log.remove(self._after_log)
        self.log.before_end.remove(self._before_end)

    def send(self, path: Path, key: str, clip: Clip, format: str) -> None:
        """Log a clip, on the thread of its recorder's logger."""
        self._wait_until_known(clip)
        try:
            if (logger := self.logger()) is None:
                raise LookupError("the script has none open in that process")
            at_step = dataclasses.replace(clip, step=self._scripts_step(clip.step))
            with script_logs.unheard():
                self.kind(logger, "", format).send(path, key, at_step)
        except Exception as error:
            job.say_once(
                f"{clip.path or key} did not get to {self.name}: {str(error).rstrip('.')}. Nor may "
                "later clips, but the folder has them all.",
                f"not logged to {self.name}",
            )

    def _wait_until_known(self, clip: Clip) -> None:
        """Wait for the script to make its logger, and to log the evaluation that a clip shows."""
        ends_by = time.monotonic() + _SECONDS_TO_END_AN_EVALUATION
        while not self._must_hurry and threading.main_thread().is_alive():
            now, role = time.monotonic(), self._role
            may_get_logger = self.logger() is None and now < self._began + _SECONDS_TO_MAKE_A_LOGGER
            is_evaluating = role.is_evaluating and role.trainings_step() == clip.step
            if not (may_get_logger or (is_evaluating and now < ends_by)):
                return
            time.sleep(0.05)

    def _scripts_step(self, trainings_step: int) -> int:
        """Return what the script had logged last by then. Before its first time, that step."""
        earlier = (x.step for x in reversed(self._logged.copy()) if x[0] <= trainings_step)
        return next(earlier, trainings_step)

    def _after_log(self) -> None:
        assert self.log.step is not None
        logged = _Logged(self._role.trainings_step(), self.log.step)
        if not self._logged or self._logged[-1] != logged:
            self._logged.append(logged)
            self._log_rates(only_if_due=True)

    def _before_end(self) -> None:
        """Log the clips that have ended. Drawing could take minutes, so those of states cannot."""
        if os.getpid() != self._process:
            return
        was_hurried, self._must_hurry = self._must_hurry, True
        try:
            for recording in self._recordings:
                if not recording.settings.replay:
                    recording.flush()
            self._log_rates(only_if_due=False)
        finally:
            self._must_hurry = was_hurried

    def _log_rates(self, only_if_due: bool) -> None:
        is_known = self.log.step is not None and self.logger() is not None
        if self._role.is_evaluating or os.getpid() != self._process or not is_known:
            return
        for rates in self._rates:
            if (rates.is_due() or not only_if_due) and (scalars := rates.take()):
                with script_logs.unheard():
                    self.add_scalars(scalars, self.log.step or 0)


class _Tensorboard(_Backend):
    name, log, kind = "TensorBoard", script_logs.tensorboard, TensorboardDestination

    def logger(self) -> Any:
        return self.log.logger

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        for name, value in scalars.items():
            self.logger().add_scalar(name, value, step)

    def make_destination(self, format: str) -> LoggerDestination:
        return _BackendDestination(self, "", "gif")


class _Wandb(_Backend):
    name, log, kind = "wandb", script_logs.wandb, WandbDestination

    def logger(self) -> Any:
        return getattr(sys.modules.get("wandb"), "run", None)

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Add them to the open row, on an axis of their own, so that wandb's step stays."""
        run = self.logger()
        axis = f"{next(iter(scalars)).partition('/')[0]}/step"
        for name in scalars:
            _define_metric(run, name, axis)
        run.log({**scalars, axis: step}, commit=False)

    def make_destination(self, format: str) -> LoggerDestination:
        return _BackendDestination(self, "", format)


@functools.lru_cache(1024)
def _define_metric(run: Any, name: str, axis: str) -> None:
    run.define_metric(axis, hidden=True)
    run.define_metric(name, step_metric=axis)


class _BackendDestination(FileLoggerDestination):
    def __str__(self) -> str:
        return self.logger.name

    def send(self, path: Path, key: str, clip: Clip) -> None:
        self.logger.send(path, key, clip, self.format)


class ScriptLoggers:
    """The loggers that the flags of `run` ask for, for one env.

    Attributes:
        places: For its recorders' clips.
    """

    def __init__(self, role: Role) -> None:
        kinds = {job.WANDB: _Wandb, job.TENSORBOARD: _Tensorboard}
        self.places = [kind(role) for flag, kind in kinds.items() if os.environ.get(flag)]

    def follow(self, recordings: Sequence[Recording]) -> None:
        """Log these recordings' rates whenever the script logs."""
        for place in self.places:
            place.follow(recordings)

    def close(self) -> None:
        for place in self.places:
            place.close()
