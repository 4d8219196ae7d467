"""gym-aloha, which keeps a dm_control env inside."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torchrec_video.simulators.mujoco_reader import MujocoReader
from torchrec_video.simulators.scene import View

if TYPE_CHECKING:
    from mujoco import MjData, MjModel


def reader_for(env: object) -> MujocoReader | None:
    is_aloha = any(kind.__name__ == "AlohaEnv" for kind in type(env).__mro__)
    if is_aloha and hasattr(env, "visualization_height"):
        return AlohaReader()
    return None


class AlohaReader(MujocoReader):
    """Reads the dm_control env inside, and shows it from the top camera."""

    def physics(self, env: Any) -> tuple[MjModel, MjData]:
        physics = env._env.physics
        return physics.model.ptr, physics.data.ptr

    def view(self, env: Any, model: MjModel) -> View:
        size = [int(env.visualization_height), int(env.visualization_width)]
        return super().view(env, model) | {"cameras": ["top"], "size": size}
