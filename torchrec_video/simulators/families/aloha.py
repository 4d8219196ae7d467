"""gym-aloha, which keeps a dm_control env inside."""

from __future__ import annotations

from typing import Any

from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.scene import View


def reader_for(env: Any) -> MujocoReader | None:
    is_aloha = any(kind.__name__ == "AlohaEnv" for kind in type(env).__mro__)
    return AlohaReader() if is_aloha and hasattr(env, "visualization_height") else None


class AlohaReader(MujocoReader):
    def physics(self, env: Any) -> tuple[Any, Any]:
        physics = env._env.physics
        return physics.model.ptr, physics.data.ptr

    def view(self, env: Any, model: Any) -> View:
        size = [int(env.visualization_height), int(env.visualization_width)]
        return super().view(env, model) | {"cameras": ["top"], "size": size}
