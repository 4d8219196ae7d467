"""The questions that `wrap` asks of an env. It goes by what the env does, and imports none."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from torchrec_video._checks import plain
from torchrec_video.loops.renders import check_render_mode
from torchrec_video.simulators.families.isaac_lab import is_isaac_lab
from torchrec_video.simulators.layers import kinds_of, layers_of
from torchrec_video.simulators.members import has_members, on_first_member, on_members
from torchrec_video.simulators.rate import metadata_of
from torchrec_video.simulators.traces.render import (
    inside_collection,
    keeping_process,
    leaving_no_trace,
    render,
    render_mode_of,
)
from torchrec_video.steps.images import concatenate_renders, unpack
from torchrec_video.threads.host_copy import Column, as_column

ResetMode = Literal["same step", "next step", "when told"]
ADD_CALL = (
    "Record it with `recorder.add(frames)` after a reset, and `recorder.add(frames, reward=reward, "
    "terminated=terminated, truncated=truncated)` after each step."
)
_MODES: dict[str, ResetMode] = {
    "samestep": "same step",
    "nextstep": "next step",
    "disabled": "when told",
}
# By any of the env's classes. ManiSkill's vector wrapper edits the metadata of all its envs.
_MODE_OF_KIND: dict[str, ResetMode] = {
    **dict.fromkeys(("stable_baselines3", "supersuit", "rsl_rl"), "same step"),
    **dict.fromkeys(("isaaclab", "omni", "legged_gym"), "same step"),
    **dict.fromkeys(("envpool", "dm_env"), "next step"),
    "mani_skill.BaseEnv": "when told",
}
_PARTIAL_RESET = "env_ids", "env_id", "env_idx", "reset_mask"
_PLAIN_MODULES = (
    "gymnasium.vector",
    "gymnasium.experimental.vector",
    "gymnasium.core",
    "stable_baselines3",
)
_GYMNASIUMS_OWN = frozenset(("SyncVectorEnv", "AsyncVectorEnv"))
_EXAMPLE = "gym.make('CartPole-v1', render_mode='rgb_array')"


def _own_attribute(layer: object, name: str) -> object:
    """Return an attribute of the layer or its class, and not one that it passes on from inside."""
    is_own = name in getattr(layer, "__dict__", {}) or hasattr(type(layer), name)
    return getattr(layer, name, None) if is_own else None


def _is_list_of_envs(env: object) -> bool:
    """Say whether it is a batch that only has a length, as Tianshou's are."""
    is_one_env = not kinds_of(env).isdisjoint(("gymnasium.Env", "gym.Env", "dm_env", "pettingzoo"))
    return hasattr(env.__class__, "__len__") and not is_one_env


class Simulator:
    """Says what kind of env a wrapped one is, and renders it."""

    def __init__(self, get_env: Callable[[], Any]) -> None:
        """Ask only what costs no time. `get_env` may be a weak reference."""
        self._get_env, env = get_env, get_env()
        _, *self._inner_layers = layers_of(env)
        base = getattr(env, "unwrapped", env)
        self._inner_base = None if base is env else base
        self.kinds = kinds_of(env)
        self.is_sb3 = "stable_baselines3.VecEnv" in self.kinds
        self.is_vector = self.is_sb3 or "VectorEnv" in self.kinds
        name = f"{type(env).__module__}.{type(env).__name__}"
        if not callable(getattr(env, "step", None)) or "AECEnv" in self.kinds:
            raise TypeError(f"wrap cannot read the steps of {name}. {ADD_CALL}")
        if getattr(self.base, "is_async", False) is True:
            raise TypeError(
                f"wrap cannot follow {name}, which steps some envs at a time. {ADD_CALL}"
            )
        is_own = self.is_vector or "rsl_rl" in self.kinds
        count = getattr(env if is_own else self.base, "num_envs", None)
        if count is None and _is_list_of_envs(env):
            raise TypeError(
                f"wrap cannot follow {name}, a batch that has no num_envs and may step some envs "
                "at a time. Wrap one env in the function that makes it, or start the script with "
                "`torchrec-video run`."
            )
        self.size = () if count is None else (int(count),)
        # rsl_rl 1 returns them from each step, after the observation.
        self.has_privileged_observations = hasattr(env.__class__, "get_privileged_observations")
        self._base_kinds = kinds_of(self.base)
        # Isaac Lab's gives the next episode's first observation as the terminal one.
        self.hides_final_observation = any(
            type(layer).__name__ == "Sb3VecEnvWrapper" for layer in self.layers
        )
        # Other batches often step on with the envs that have ended, until all have.
        self.may_ignore_ends = math.prod(self.size) == 1 or "mani_skill" in self._base_kinds

    @property
    def env(self) -> Any:
        return self._get_env()

    @property
    def base(self) -> Any:
        """The innermost env."""
        return self._get_env() if self._inner_base is None else self._inner_base

    @property
    def layers(self) -> list[Any]:
        """The env and those that it wraps, outermost first."""
        return [self._get_env(), *self._inner_layers]

    def reset_mode(self) -> ResetMode | None:
        """Return when the env resets, or `None` if it gives no sign."""
        for layer in (*self.layers, self.base):
            if "_wrapped" in (own := getattr(layer, "__dict__", {})):
                continue  # another recorder, which passes for the class of its env
            kinds, flag = kinds_of(layer), _own_attribute(layer, "auto_reset")
            if flag is None:
                flag = getattr(own.get("cfg"), "auto_reset", None)
            if isinstance(flag, bool):
                return "same step" if flag else "when told"
            if "gymnasium.Autoreset" in kinds:
                return "next step"
            # Sub-envs of one class share their metadata, so the attribute is the one to trust.
            if mode := _mode(own.get("autoreset_mode") if layer is self.base else None):
                return mode
            for kind, mode in _MODE_OF_KIND.items():
                if kind in kinds and (self.size or kind == "dm_env"):
                    return mode
        if "gymnasium.VectorEnv" in self.kinds and not hasattr(
            sys.modules["gymnasium"].vector, "VectorWrapper"
        ):
            return "same step"  # before Gymnasium 1.0
        return _mode(metadata_of(self.env).get("autoreset_mode")) if self.size else None

    def reset_arguments(self, args: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of a call of `reset` by their names."""
        with contextlib.suppress(TypeError, ValueError):  # then the env itself will refuse them
            if args:
                return {
                    **inspect.signature(self.env.reset).bind_partial(*args).arguments,
                    **options,
                }
        return dict(options)

    def seeds(self, given: Mapping[str, Any]) -> list[int | None] | None:
        """Return each env's seed, unless the batch draws them all from one."""
        count, seed = math.prod(self.size), plain(given.get("seed"))
        if self._base_kinds & {"DummyVecEnv", "SubprocVecEnv"}:
            seed = plain(vars(self.base).get("_seeds"))
        if isinstance(seed, int) and (count == 1 or self._base_kinds & _GYMNASIUMS_OWN):
            seed = list(range(seed, seed + count))
        is_each = isinstance(seed, list | tuple) and len(seed) == count
        return list(seed) if is_each and "envpool" not in self.kinds else None

    def reset_mask(self, given: dict[str, Any]) -> Column | None:
        """Return the envs that this call of `reset` is for, or `None` for all."""
        if isinstance(given.get("options"), dict):
            given = given | given["options"]
        name = next((name for name in _PARTIAL_RESET if given.get(name) is not None), None)
        if name is None or not self.size:
            return None
        envs = given[name]
        if isinstance(envs, torch.Tensor):
            mask = torch.zeros(self.size, dtype=torch.bool, device=envs.device)
            mask[envs.bool() if name == "reset_mask" else envs] = True
            return as_column(mask)
        if not isinstance(envs, slice):
            is_mask = name == "reset_mask" or np.asarray(envs).dtype == bool
            envs = np.asarray(envs, bool if is_mask else int)
        flags = np.zeros(self.size, bool)
        flags[envs] = True
        return flags

    @property
    def renders_each_env(self) -> bool:
        """Whether it is known that `render` gives no viewport."""
        known = {"SyncVectorEnv", "AsyncVectorEnv", "DummyVecEnv", "SubprocVecEnv", "envpool"}
        return bool(self._base_kinds & known) and (
            "envpool" in self.kinds or self._is_plain_render()
        )

    def check_renders(self) -> None:
        """Raise an error that names the fix, if the env cannot render pictures."""
        if hasattr(self.base, "physics") and not hasattr(self.base, "render"):  # dm_control
            return
        has_render = any(hasattr(layer, "render") for layer in (self.env, self.base))
        if not (has_render or self.renders_each_env):
            raise TypeError(
                f"{type(self.base).__name__} has no render(). Name a picture in its observation "
                "with in_keys=, or pass a function or a Replay as render=."
            )
        if self.renders_each_env and has_members(self.base):
            mode = on_first_member(self.base, render_mode_of)
        else:  # ManiSkill's vector wrapper does not pass it on
            own = getattr(inside_collection(self.env), "render_mode", None)
            mode = own or getattr(self.base, "render_mode", self._default_mode())
        if mode is not None or not self._renders_without_mode():
            check_render_mode(self.base, mode, _EXAMPLE)

    def render(self, rows: Sequence[int]) -> object:
        """Render just these envs as a `Rendered` where it can, or return all of `render()`."""
        env, base = self.env, self.base
        if "envpool" in self._base_kinds:
            return Rendered(unpack(base.render(env_ids=list(rows)), [len(rows)], range(len(rows))))
        if has_members(base) and self._is_plain_render():
            with keeping_process():
                return Rendered(concatenate_renders(on_members(base, render, rows)))
        with leaving_no_trace(env):
            if "stable_baselines3.VecEnv" in self._base_kinds:
                return env.get_images()
            if hasattr(env, "render") and not self.is_sb3:
                return inside_collection(env).render()
            if hasattr(base, "render"):
                return base.render()
            return base.physics.render(camera_id=0 if base.physics.model.ncam else -1)

    def _renders_without_mode(self) -> bool:
        """Try an env that offers no modes, as Crafter and RLlib's do not."""
        if metadata_of(self.env).get("render_modes") or is_isaac_lab(self.base):
            return False
        try:
            output = self.render([0])
            return bool(output if isinstance(output, Rendered) else unpack(output, self.size, [0]))
        except (NotImplementedError, TypeError):
            return False

    def _default_mode(self) -> str | None:
        """Return the mode to assume: an env with no `render_mode` at all renders pictures."""
        return None if hasattr(inside_collection(self.env), "render_mode") else "rgb_array"

    def _is_plain_render(self) -> bool:
        """Say whether the batch renders just its sub-envs, as no class has replaced that."""
        name, layers = "render", self.layers
        if self.is_sb3:
            name, layers = "get_images", layers[-1:]
        methods = (getattr(type(layer), name, None) for layer in layers)
        return all(
            method is None or method.__module__.startswith(_PLAIN_MODULES) for method in methods
        )


class Rendered(dict[tuple[str, ...], torch.Tensor]):
    """The `Images` of just the envs that were asked for."""


def _mode(given: object) -> ResetMode | None:
    """Read Gymnasium's `AutoresetMode`, or its name or value as text."""
    name = str(getattr(given, "name", given)).lower()
    return _MODES.get("".join(filter(str.isalpha, name)))
