"""Wrappers for Gymnasium's `Env` and `VectorEnv`. Only `wrap` imports this."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

from torchrec_video.adapters.loops.wrapped import WrappedEnv, by_key, layers_of, with_rows
from torchrec_video.threads.host_copy import Column
from torchrec_video.timeline.rows import if_any


class RecordedEnv(gymnasium.Wrapper):
    """Records an env, and changes nothing that it returns."""

    def __init__(self, env: gymnasium.Env, recorder: Any) -> None:
        super().__init__(env)
        self._wrapped = WrappedEnv(self, recorder, ())
        self._autoresets = any(isinstance(e, gymnasium.wrappers.Autoreset) for e in layers_of(env))
        self._ended: Column | None = None

    @property
    def base_env(self) -> Any:
        return self.env.unwrapped

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """The env's own, so that `gymnasium.make(env.spec)` builds it without a recorder."""
        return self.env.spec

    def render_rows(self, rows: Sequence[int]) -> None:
        return None

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._wrapped.before_reset()
        observation, info = result = self.env.reset(seed=seed, options=options)
        self._ended = None
        self._wrapped.reset(observation, {**info, "observation": observation})
        return result

    def step(self, action: Any) -> Any:
        self._wrapped.before_step()
        result = self.env.step(action)
        first = self._ended if self._autoresets else None
        self._ended = self._wrapped.step(result[0], _values(result, action), first)
        return result

    def close(self) -> None:
        try:
            self._wrapped.recorder.close()
        finally:
            super().close()


class RecordedVectorEnv(VectorWrapper):
    """Records a vector env in any of its autoreset modes, and changes nothing that it returns."""

    def __init__(self, env: gymnasium.vector.VectorEnv, recorder: Any) -> None:
        super().__init__(env)
        self._wrapped = WrappedEnv(self, recorder, (env.num_envs,))
        # Sub-envs of one class share their metadata, so the attribute is the one to trust.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._ended: Column | None = None
        *wrappers, base = layers_of(env)
        self._renders_members = type(base).render is SyncVectorEnv.render and all(
            type(wrapper).render is VectorWrapper.render for wrapper in wrappers
        )

    @property
    def base_env(self) -> Any:
        return self.env.unwrapped

    def render_rows(self, rows: Sequence[int]) -> Iterator[Any] | None:
        return (self.base_env.envs[row].render() for row in rows) if self._renders_members else None

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        mask = self._wrapped.column("reset_mask", (options or {}).get("reset_mask"))
        mask = None if mask is None else mask != 0  # a copy, as it is read later
        self._wrapped.before_reset(mask)
        observation, info = result = self.env.reset(seed=seed, options=options)
        self._ended = None if mask is None or self._ended is None else self._ended & ~mask
        self._wrapped.reset(observation, {**_per_env(info), "observation": observation}, mask)
        return result

    def step(self, actions: Any) -> Any:
        wrapped = self._wrapped
        wrapped.before_step()
        result = observation, *_, info = self.env.step(actions)
        values = _values((*result[:4], _per_env(info)), actions)
        if self._mode is AutoresetMode.SAME_STEP:
            final = None
            if "final_obs" in values:
                finals = {row: x for row, x in enumerate(values["final_obs"]) if x is not None}
                final = values["observation"] = with_rows(observation, finals)
            wrapped.step(observation, values, final=lambda: final)
            return result
        first = self._ended if self._mode is AutoresetMode.NEXT_STEP else None
        self._ended = wrapped.step(observation, values, if_any(first))
        return result

    def close(self, **options: Any) -> None:
        try:
            self._wrapped.recorder.close()
        finally:
            super().close(**options)


def _values(result: tuple[Any, ...], action: Any) -> dict[str, Any]:
    names = "observation", "reward", "terminated", "truncated"
    return {**result[4], **dict(zip(names, result, strict=False)), "action": action}


def _per_env(info: Any) -> dict[str, Any]:
    """A vector env's info, with `None` for an env that has no such entry.

    For an env that was reset within the step, the entries are those of the episode that ended.
    """
    if not isinstance(info, Mapping):  # DictInfoToList
        columns = by_key(info)
        return _overlaid(columns, columns.pop("final_info", {}))
    entries: dict[str, Any] = {}
    for key, value in info.items():
        present = info.get(f"_{key}")
        if isinstance(value, Mapping) and key != "final_obs":
            entries[key] = _per_env(value)
        elif present is not None and not np.all(present):
            entries[key] = [
                x if is_there else None for x, is_there in zip(value, present, strict=True)
            ]
        elif not str(key).startswith("_"):  # else it is another entry's mask
            entries[key] = value
    return _overlaid(entries, entries.pop("final_info", {}))


def _overlaid(entries: dict[str, Any], final: dict[str, Any]) -> dict[str, Any]:
    for key, value in final.items():
        if isinstance(value, dict):
            value = _overlaid(entries.get(key, {}), value)
        elif isinstance(value, list) and key in entries:
            value = [
                old if new is None else new for old, new in zip(entries[key], value, strict=True)
            ]
        entries[key] = value
    return entries
