"""The factors of mjlab's and Isaac Lab's envs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchrec_video.simulators.factor_sources import Copied, Finder, Source, is_isaac_labs
from torchrec_video.simulators.isaac_assets import tensor_of
from torchrec_video.simulators.physics_factors import physics_finders
from torchrec_video.simulators.terms import has_managers
from torchrec_video.simulators.terrain_factors import terrain_finders, terrain_of
from torchrec_video.steps.factors import FactorColumns, FactorGroup, Timing
from torchrec_video.stored.episodes import Factor, Kind
from torchrec_video.threads.copies import Copies

MAX_FACTORS = 25  # so that `info=` has room in the table
_MAX_COMMAND_ELEMENTS = 8


def has_factors(env: object) -> bool:
    """Say whether the env has managers, or is a direct one of Isaac Lab with events or terrain."""
    if has_managers(env):
        return True
    return is_isaac_labs(env) and (hasattr(env, "event_manager") or terrain_of(env) is not None)


class SimulatorFactors:
    """Reads an env's terrain, commands, timers and randomised physics into buffers of its own.

    The first step decides which there are, in that order and up to `MAX_FACTORS`. One that cannot
    be read costs a warning, and is left out.
    """

    def __init__(self, env: Any, warn: Callable[[str], None]) -> None:
        # Managers hold their env, so every read starts from `env`, which may be a weak proxy.
        self._env, self._warn = env, warn
        self._sources: dict[Source, str] | None = None  # each with its name in a warning
        self._columns: FactorColumns = {}

    def read(self) -> FactorColumns:
        """Return the columns for the step that is about to be taken. The next call reuses them."""
        if self._sources is None:
            self._use(self._find())
        assert self._sources is not None
        copies = Copies()
        for source, name in self._sources.items():
            try:
                source.update(copies)
            except Exception as error:
                self._use({x: own for x, own in self._sources.items() if x is not source})
                self._give_up(name, error)
        copies.run()
        return self._columns

    def _use(self, sources: dict[Source, str]) -> None:
        self._sources = sources
        self._columns = {source.group: source.column for source in sources}

    def _find(self) -> dict[Source, str]:
        sources, room = {}, MAX_FACTORS
        for name, find in self._finders():
            try:
                source = find()
            except Exception as error:
                self._give_up(name, error)
                continue
            if source and len(source.group.factors) <= room:
                sources[source] = name
                room -= len(source.group.factors)
        return sources

    def _finders(self) -> Iterator[tuple[str, Finder]]:
        kinds = {
            "terrain": terrain_finders,
            "commands": _command_finders,
            "interval events": _timer_finders,
            "randomised physics": physics_finders,
        }
        for kind, finders in kinds.items():
            try:
                yield from finders(self._env)
            except Exception as error:
                self._give_up(kind, error)

    def _give_up(self, name: str, error: Exception) -> None:
        self._warn(
            f"The table of episodes leaves out {name!r}, which cannot be read from this version of "
            f"the simulator ({type(error).__name__}: {error}). To add it, read it with values= and "
            "name it in info=."
        )


def _command_finders(env: Any) -> Iterator[tuple[str, Finder]]:
    if (manager := getattr(env, "command_manager", None)) is not None:
        for name in manager.active_terms:
            yield name, partial(_command, env, name)


def _command(env: Any, name: str) -> Source | None:
    def fetch() -> Any:
        return env.command_manager.get_command(name)

    command = tensor_of(fetch())
    elements = command.shape[1:].numel()
    if not 0 < elements <= _MAX_COMMAND_ELEMENTS:
        return None
    names = [name] if elements == 1 else [f"{name}[{index}]" for index in range(elements)]
    kind: Kind = "number" if command.is_floating_point() else "whole"
    return Copied(FactorGroup(tuple(Factor(x, kind) for x in names)), fetch, env.num_envs)


def _timer_finders(env: Any) -> Iterator[tuple[str, Finder]]:
    if (manager := getattr(env, "event_manager", None)) is not None:
        for index, name in enumerate(manager.active_terms.get("interval", ())):
            yield f"seconds_since_{name}", partial(_timer, env, name, index)


def _timer(env: Any, name: str, index: int) -> Source | None:
    cfg = env.event_manager.get_term_cfg(name)
    if max(cfg.interval_range_s) <= env.step_dt:  # it fires on every step
        return None
    is_restarted = (
        not cfg.is_global_time
        and getattr(cfg, "resample_interval_on_reset", True)
        and has_managers(env)  # a direct env never resets its event manager
    )
    timing = Timing.EPISODE_TIMER if is_restarted else Timing.RUN_TIMER
    return Copied(
        FactorGroup((Factor(f"seconds_since_{name}"),), timing, float(env.step_dt)),
        lambda: env.event_manager._interval_term_time_left[index],
        env.num_envs,
        is_shared=cfg.is_global_time,
    )
