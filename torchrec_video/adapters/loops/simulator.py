"""The questions that `wrap` asks of an env. It goes by what the env does, and imports none."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from torchrec_video._checks import plain
from torchrec_video.adapters.images import concatenate_renders, unpack
from torchrec_video.threads.host_copy import Column, as_column
from torchrec_video.torchrl.facts import rate_of
from torchrec_video.torchrl.rendering import check_render_mode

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
_INNER_NAMES = "env", "venv", "_env", "_wrapped_env"
_PARTIAL_RESET = "env_ids", "env_id", "env_idx", "reset_mask"
_PLAIN_MODULES = (
    "gymnasium.vector",
    "gymnasium.experimental.vector",
    "gymnasium.core",
    "stable_baselines3",
)
_GYMNASIUMS_OWN = frozenset(("SyncVectorEnv", "AsyncVectorEnv"))
_EXAMPLE = "gym.make('CartPole-v1', render_mode='rgb_array')"


def kinds_of(env: Any) -> set[str]:
    """Its classes' names and packages, and each name within its package."""
    pairs = [(kind.__module__.partition(".")[0], kind.__name__) for kind in env.__class__.__mro__]
    return {name for pair in pairs for name in (*pair, ".".join(pair))}


def layers_of(env: Any) -> Iterator[Any]:
    """The env and those that it wraps, outermost first."""
    while env is not None:
        yield env
        own = getattr(env, "__dict__", {})
        inner = [own.get(name) for name in _INNER_NAMES]
        if isinstance(simulator := getattr(own.get("_wrapped"), "simulator", None), Simulator):
            inner.insert(0, simulator.env)  # another recorder's
        env = next((x for x in inner if hasattr(x, "reset") and x is not env), None)


def _own_attribute(layer: Any, name: str) -> Any:
    """Of the layer or its class, and not one that it passes on from inside."""
    is_own = name in getattr(layer, "__dict__", {}) or hasattr(type(layer), name)
    return getattr(layer, name, None) if is_own else None


class Simulator:
    """Building it asks nothing that could cost time."""

    def __init__(self, env: Any) -> None:
        self.env, self.base = env, getattr(env, "unwrapped", env)
        self.layers = list(layers_of(env))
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
        self.size = () if count is None else (int(count),)
        self._base_kinds = kinds_of(self.base)
        # Isaac Lab's gives the next episode's first observation as the terminal one.
        self.hides_final_observation = any(
            type(layer).__name__ == "Sb3VecEnvWrapper" for layer in self.layers
        )
        # Other batches often step on with the envs that have ended, until all have.
        self.may_ignore_ends = math.prod(self.size) == 1 or "mani_skill" in self._base_kinds

    def reset_mode(self) -> ResetMode | None:
        """`None` if the env gives no sign."""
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
        return _mode(self._metadata().get("autoreset_mode")) if self.size else None

    def reset_arguments(self, args: Sequence[Any], options: Mapping[str, Any]) -> dict[str, Any]:
        """By name."""
        with contextlib.suppress(TypeError, ValueError):  # then the env itself will refuse them
            if args:
                return {
                    **inspect.signature(self.env.reset).bind_partial(*args).arguments,
                    **options,
                }
        return dict(options)

    def seeds(self, given: Mapping[str, Any]) -> list[int | None] | None:
        """Each env's, unless a batch draws them all from one."""
        count, seed = math.prod(self.size), plain(given.get("seed"))
        if self._base_kinds & {"DummyVecEnv", "SubprocVecEnv"}:
            seed = plain(vars(self.base).get("_seeds"))
        if isinstance(seed, int) and (count == 1 or self._base_kinds & _GYMNASIUMS_OWN):
            seed = list(range(seed, seed + count))
        is_each = isinstance(seed, list | tuple) and len(seed) == count
        return list(seed) if is_each and "envpool" not in self.kinds else None

    def reset_mask(self, given: dict[str, Any]) -> Column | None:
        """The envs that this call of `reset` is for, or `None` for all."""
        given = given | (given["options"] if isinstance(given.get("options"), dict) else {})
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

    def fps(self) -> float | None:
        def attribute(name: str) -> Any:
            own = self._metadata() if name == "metadata" else getattr(self.base, name, None)
            return own if own and (name != "metadata" or "render_fps" in own) else self._ask(name)

        return rate_of(attribute)

    @property
    def renders_each_env(self) -> bool:
        """Whether it is known that `render` gives no viewport."""
        known = {"SyncVectorEnv", "AsyncVectorEnv", "DummyVecEnv", "SubprocVecEnv", "envpool"}
        return bool(self._base_kinds & known) and (
            "envpool" in self.kinds or self._is_plain_render()
        )

    def check_renders(self) -> None:
        if hasattr(self.base, "physics") and not hasattr(self.base, "render"):  # dm_control
            return
        has_render = any(hasattr(layer, "render") for layer in (self.env, self.base))
        if not (has_render or self.renders_each_env):
            raise TypeError(
                f"{type(self.base).__name__} has no render(). Name a picture in its observation "
                "with in_keys=, or pass a function or a Replay as render=."
            )
        members = getattr(self.base, "envs", None) if self.renders_each_env else None
        renderer = _inside_collection(members[0] if members else self.env)
        mode = getattr(renderer, "render_mode", getattr(self.base, "render_mode", "rgb_array"))
        if mode is None and not members:  # ManiSkill's vector wrapper does not pass it on
            mode = getattr(self.base, "render_mode", None)
        if mode is None and "AsyncVectorEnv" in self._base_kinds:  # before Gymnasium 1.0
            mode = self.base.call("render_mode")[0]
        if mode is not None or "ray" not in self.kinds:  # RLlib's envs render without one
            check_render_mode(self.base, mode, _EXAMPLE)

    def render(self, rows: Sequence[int]) -> Any:
        """A `Rendered` of just these envs where it can, and else all that the env gives."""
        env, base, kinds = self.env, self.base, self._base_kinds
        outputs: Iterable[Any]
        if "envpool" in kinds:
            return Rendered(unpack(base.render(env_ids=list(rows)), [len(rows)], range(len(rows))))
        if "DummyVecEnv" in kinds or ("SyncVectorEnv" in kinds and self._is_plain_render()):
            if self.is_sb3 and not self._is_plain_render():
                return env.get_images()
            outputs = (_inside_collection(base.envs[row]).render() for row in rows)
        elif "SubprocVecEnv" in kinds and self._is_plain_render():
            outputs = env.env_method("render", indices=list(rows))
        elif "stable_baselines3.VecEnv" in kinds:
            return env.get_images()
        elif "AsyncVectorEnv" in kinds and self._is_plain_render():
            return base.call("render")
        elif self.is_sb3 or not hasattr(env, "render"):
            if hasattr(base, "render"):
                return base.render()
            return base.physics.render(camera_id=0 if base.physics.model.ncam else -1)
        else:
            return _inside_collection(env).render()
        return Rendered(concatenate_renders(outputs))

    def _is_plain_render(self) -> bool:
        """Whether the batch's picture is only its sub-envs' own, as no class has replaced that."""
        name = "get_images" if self.is_sb3 else "render"
        methods = (
            getattr(type(layer), name, None) for layer in self.layers[-1 if self.is_sb3 else 0 :]
        )
        return all(
            method is None or method.__module__.startswith(_PLAIN_MODULES) for method in methods
        )

    def _metadata(self) -> Mapping[str, Any]:
        found = (getattr(layer, "metadata", None) for layer in (self.base, self.env))
        return {k: v for each in found if isinstance(each, Mapping) for k, v in each.items()}

    def _ask(self, name: str) -> Any:
        """The first sub-env's attribute. A missing one would end a worker process."""
        base, kinds = self.base, self._base_kinds
        if kinds & {"SyncVectorEnv", "DummyVecEnv"}:
            return getattr(base.envs[0].unwrapped, name, None)
        if "SubprocVecEnv" in kinds and hasattr(base, "has_attr") and base.has_attr(name):
            return base.get_attr(name, 0)[0]
        can_ask = "AsyncVectorEnv" in kinds and hasattr(
            sys.modules["gymnasium"].Env, "has_wrapper_attr"
        )
        return base.call(name)[0] if can_ask and base.call("has_wrapper_attr", name)[0] else None


class Rendered(dict[tuple[str, ...], torch.Tensor]):
    """The `Images` of just the envs that were asked for."""


def _mode(given: Any) -> ResetMode | None:
    """From Gymnasium's `AutoresetMode`, or its name or value as text."""
    name = str(getattr(given, "name", given)).lower()
    return _MODES.get("".join(filter(str.isalpha, name)))


def _inside_collection(env: Any) -> Any:
    """With a mode such as "rgb_array_list", `render` would empty the env's own list."""
    collections = (x for x in layers_of(env) if "gymnasium.RenderCollection" in kinds_of(x))
    return next((layer.env for layer in collections), env)
