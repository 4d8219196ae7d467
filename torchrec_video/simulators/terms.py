"""The terms of an env that has mjlab's or Isaac Lab's managers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from torchrec_video.simulators.contacts import (
    ContactForces,
    contact_sensors,
    measures_force,
)
from torchrec_video.simulators.isaac_assets import tensor_of
from torchrec_video.steps.named_columns import NamedColumns
from torchrec_video.steps.nested_arrays import Snapshot
from torchrec_video.steps.terms import Group
from torchrec_video.threads.copies import Copies
from torchrec_video.threads.host_copy import HostCopy

GROUPS = "reward", "termination", "command", "contact"


def has_managers(env: Any) -> bool:
    managers = (getattr(env, f"{group}_manager", None) for group in ("reward", "termination"))
    return any(hasattr(x, "active_terms") for x in managers) and hasattr(env, "num_envs")


class ManagerTerms:
    """Reads the `wanted` terms. One that cannot be read costs a warning, and is left out.

    Attributes:
        has_terminations: Whether the env has a termination manager.
    """

    def __init__(
        self, env: Any, wanted: Callable[[str], bool], warn: Callable[[str], None]
    ) -> None:
        """List the terms to read. `wanted` takes a group's name, or `GROUP/NAME`."""
        self.has_terminations = hasattr(env, "termination_manager")
        self._env, self._warn = env, warn
        self._names: dict[str, list[str]] = {}
        for group in filter(wanted, GROUPS):
            try:
                self._names[group] = [x for x in self._list(group) if wanted(f"{group}/{x}")]
            except Exception as error:
                self._give_up(group, error)
        self._steps_before: int | None = None  # as the env counts them
        self._commands: Group | None = None  # as the policy had them
        self._contacts: Group | None = None  # from before a reset within the step
        self._commands_copy, self._contacts_copy = Snapshot(), Snapshot()
        self._forces: dict[str, ContactForces] = {}
        self._rewards: _Rewards | None = None

    @property
    def groups(self) -> list[str]:
        return list(self._names)

    def all_names(self) -> list[str]:
        """Return `GROUP/NAME` for every term, wanted or not."""
        names = []
        for group in GROUPS:
            with contextlib.suppress(Exception):  # a group that is wanted has had its warning
                names += [f"{group}/{name}" for name in self._list(group)]
        return names

    def has_skipped_steps(self) -> bool:
        """Say whether the env has taken more than one step since `before_step`."""
        before = self._steps_before
        return before is not None and self._env.common_step_counter > before + 1

    def before_step(self) -> None:
        """Keep the commands, which the step may replace."""
        self._steps_before = getattr(self._env, "common_step_counter", None)
        copies = Copies()
        self._commands = self._commands_copy(self._read("command", self._command), copies)
        self._contacts = None
        copies.run()

    def before_reset(self, copies: Copies) -> None:
        """Keep the contacts. Rewards and terminations outlast a reset."""
        self._contacts = self._contacts_copy(self._read("contact", self._contact), copies)

    def remove_hooks(self) -> None:
        forces, self._forces = self._forces, {}
        for undo in (undo for sensor in forces.values() for undo in sensor.hooks):
            undo()

    def read(self, group: str) -> Group:
        """Return one of the `groups` for the step that has just been taken."""
        if group == "reward":
            return self._read_rewards()
        if group == "termination":
            return self._read(group, self._termination)
        if group == "command":
            return self._commands or self._read(group, self._command)
        return self._contacts or self._read(group, self._contact)

    def _read_rewards(self) -> Group:
        try:
            self._rewards = self._rewards or _Rewards(self._env, self._names["reward"])
            return self._rewards.read()
        except Exception as error:
            self._give_up("reward", error)
            return {}

    def _list(self, group: str) -> Iterable[str]:
        env = self._env
        if group == "contact":
            return [name for name, x in contact_sensors(env).items() if measures_force(x)]
        if (manager := getattr(env, f"{group}_manager", None)) is None:
            return []
        if group == "termination":
            return [x for x in manager.active_terms if not manager.get_term_cfg(x).time_out]
        return manager.active_terms

    def _termination(self, name: str) -> Any:
        manager = self._env.termination_manager
        if isinstance(getattr(manager, "_term_dones", None), Tensor):
            # Some versions of Isaac Lab keep an episode's cause until the next one ends.
            return manager.get_term(name) & manager.terminated
        return manager.get_term(name)

    def _command(self, name: str) -> Any:
        return self._env.command_manager.get_command(name)

    def _contact(self, name: str) -> Any:
        sensor = self._env.scene.sensors[name]
        if name not in self._forces:
            self._forces[name] = ContactForces(sensor)
        return self._forces[name].read(sensor)

    def _read(self, group: str, read: Callable[[str], Any]) -> Group:
        terms, envs = {}, self._env.num_envs
        for name in self._names.get(group, ()):
            try:
                term = tensor_of(read(name))
                if term.shape[0] != envs:
                    raise ValueError(f"it has the shape {list(term.shape)} for {envs} envs")
                terms[name] = term
            except Exception as error:
                self._names[group] = [other for other in self._names[group] if other != name]
                self._give_up(f"{group}/{name}", error)
        return terms

    def _give_up(self, name: str, error: Exception) -> None:
        self._names.pop(name, None)
        self._warn(
            f"'terms/{name}' cannot be read from this version of the simulator, and is left out "
            f"({type(error).__name__}: {error}). Pass values= a function that reads it."
        )


class _Rewards:
    """Reads the reward's terms from a private matrix, and so checks their sum now and then."""

    def __init__(self, env: Any, wanted: list[str]) -> None:
        self._env, self._steps = env, 0
        self._check: HostCopy | None = None
        names, matrix = list(env.reward_manager.active_terms), env.reward_manager._step_reward
        self._scale = env.step_dt if getattr(env.reward_manager, "_scale_by_dt", True) else 1.0
        with torch.inference_mode(False):  # it must be writable outside that mode too
            scaled = torch.empty(env.num_envs, len(names), dtype=matrix.dtype, device=matrix.device)
        self._terms = NamedColumns(scaled, {name: names.index(name) for name in wanted})

    def read(self) -> Group:
        matrix, scaled = self._env.reward_manager._step_reward, self._terms.matrix
        if matrix.shape != scaled.shape:
            raise ValueError(f"{scaled.shape[1]} terms have values of the shape {[*matrix.shape]}")
        torch.mul(matrix.detach() if matrix.requires_grad else matrix, self._scale, out=scaled)
        self._steps += 1
        if self._steps.bit_count() == 1 and self._check is None:  # ever more seldom
            error = (scaled.sum(1) - self._env.reward_buf).abs()
            self._check = HostCopy({"is_wrong": error > 1e-6 + 1e-3 * scaled.abs().sum(1)})
        # Only the first check waits for a GPU, so that another layout is never saved.
        if self._check and (self._steps == 1 or self._check.has_arrived()):
            is_wrong, self._check = self._check.get()["is_wrong"], None
            if is_wrong.any():
                raise ValueError("the terms do not add up to the reward")
        return self._terms
