"""A wrapper for Stable-Baselines3's `VecEnv`. Only `wrap` imports this."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from torchrec_video.adapters.loops.wrapped import WrappedEnv, by_key, with_rows


class RecordedVecEnv(VecEnvWrapper):
    """Records a `VecEnv`, and changes nothing that it returns."""

    def __init__(self, venv: VecEnv, recorder: Any) -> None:
        super().__init__(venv)
        self.metadata = venv.unwrapped.metadata
        self._wrapped = WrappedEnv(self, recorder, (venv.num_envs,))
        self._recorded_actions: Any = None

    @property
    def base_env(self) -> Any:
        return self.venv.unwrapped

    def render_rows(self, rows: Sequence[int]) -> Iterable[Any]:
        if type(self.base_env).get_images in (DummyVecEnv.get_images, SubprocVecEnv.get_images):
            return self.venv.env_method("render", indices=list(rows))
        images = self.venv.get_images()
        return [images[row] for row in rows]

    def reset(self) -> Any:
        self._wrapped.before_reset()
        observation = self.venv.reset()
        values = by_key(self.base_env.reset_infos) | {"observation": observation}
        self._wrapped.reset(observation, values)
        return observation

    def step_async(self, actions: Any) -> None:
        self._wrapped.before_step()
        self._recorded_actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observation, reward, done, infos = result = self.venv.step_wait()
        values = by_key(infos)
        finals = {
            row: x for row, x in enumerate(values.get("terminal_observation", ())) if x is not None
        }
        final = with_rows(observation, finals) if finals else None
        truncated = done & np.array([info.get("TimeLimit.truncated", False) for info in infos])
        values |= {"observation": observation if final is None else final, "reward": reward}
        values |= {"terminated": done & ~truncated, "truncated": truncated}
        self._wrapped.step(
            observation, values | {"action": self._recorded_actions}, final=lambda: final
        )
        return result

    def close(self) -> None:
        try:
            self._wrapped.recorder.close()
        finally:
            super().close()
