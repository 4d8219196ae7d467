"""The wrapper as one of Stable-Baselines3's. Only `wrap` imports this."""

from __future__ import annotations

from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from torchrec_video.loops.wrapper import Wrapper


class RecordedVecEnv(Wrapper, VecEnvWrapper):
    """A wrapper that records a `VecEnv`, and changes nothing that it returns."""

    step_async = Wrapper._step_async
    step_wait = Wrapper._step_wait

    def __init__(self, venv: VecEnv, recorder: object) -> None:
        VecEnvWrapper.__init__(self, venv)
        self.metadata = getattr(venv.unwrapped, "metadata", {})
        del self.reset_infos  # so that the env's own are passed on
        self._attach(venv, recorder)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        if attr_name == "render_mode" and indices is None:  # SuperSuit's cannot ask its envs
            return [self.venv.render_mode] * self.venv.num_envs
        return self.venv.get_attr(attr_name, indices)
